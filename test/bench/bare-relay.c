// One host of the bare relay: a program and a relay, with a ring each way between them, and TCP to the other host.
// Nothing is checked or acknowledged. The side that dials prints Gb/s, or the median and 99th percentile in µs.
// usage: bare-relay listen|dial tls|none stream|ping-pong BYTES COUNT ADDRESS -p PORT
#include "peer.h"
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { RING_BYTES = 1 << 20, BATCH_BYTES = 1 << 18 };

struct ring {
    _Alignas(128) atomic_size_t written;
    _Alignas(128) atomic_size_t read;
    _Alignas(4096) uint8_t bytes[RING_BYTES];
};

static size_t least(size_t one, size_t other) {
    return one < other ? one : other;
}

// How much can be written, or read, in one piece, and where.
static size_t next_piece(struct ring *ring, bool writes, uint8_t **place) {
    const size_t at = (writes ? ring->written : ring->read) % RING_BYTES, held = ring->written - ring->read;
    *place = ring->bytes + at;
    return least(least(writes ? RING_BYTES - held : held, RING_BYTES - at), BATCH_BYTES);
}

static void advance(atomic_size_t *position, size_t bytes) {
    atomic_store_explicit(position, *position + bytes, memory_order_release);
}

static void copy_message(struct ring *ring, bool writes, uint8_t *message, size_t length) {
    for (size_t done = 0, bytes; done < length; done += bytes) {
        uint8_t *place;
        while ((bytes = least(next_piece(ring, writes, &place), length - done)) == 0)
            sched_yield(); // The relay shares this core.
        memcpy(writes ? place : message + done, writes ? message + done : place, bytes);
        advance(writes ? &ring->written : &ring->read, bytes);
    }
}

static int open_socket(bool dials, const char *host, const char *port) {
    const struct sockaddr_in address = {AF_INET, htons(strtoul(port, NULL, 10)), {inet_addr(host)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    (void)setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "cubic", strlen("cubic")); // as on a link
    if (dials)
        OK(connect(fd, &address, sizeof address));
    else
        CHECK(bind(fd, &address, sizeof address) == 0 && listen(fd, 1) == 0 && (fd = accept(fd, NULL, NULL)) >= 0);
    OK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    return fd;
}

static unsigned find_key(SSL *ssl, const char *name, uint8_t *key, unsigned room) {
    (void)ssl, (void)name, (void)room;
    memset(key, 1, 32);
    return 32;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *name, unsigned name_room, uint8_t *key, unsigned room) {
    snprintf(name, name_room, "bench");
    return find_key(ssl, hint, key, room);
}

// Its records then go through memory, so that one system call moves many.
static SSL *start_tls(int fd, bool dials) {
    SSL *ssl = SSL_new(SSL_CTX_new(TLS_method()));
    CHECK(SSL_set_min_proto_version(ssl, TLS1_3_VERSION) && SSL_set_ciphersuites(ssl, "TLS_AES_128_GCM_SHA256"));
    SSL_set_psk_client_callback(ssl, offer_key);
    SSL_set_psk_server_callback(ssl, find_key);
    CHECK(SSL_set_num_tickets(ssl, 0) && SSL_set_fd(ssl, fd) && (dials ? SSL_connect(ssl) : SSL_accept(ssl)) == 1);
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    return ssl;
}

static void send_piece(int fd, SSL *ssl, uint8_t *bytes, size_t length) {
    if (ssl != NULL) {
        CHECK(SSL_write(ssl, bytes, (int)length) > 0);
        length = BIO_get_mem_data(SSL_get_wbio(ssl), &bytes);
    }
    CHECK_EQ(send(fd, bytes, length, 0), length);
    if (ssl != NULL)
        BIO_reset(SSL_get_wbio(ssl));
}

static size_t receive_piece(int fd, SSL *ssl, uint8_t *into, size_t room) {
    static uint8_t records[BATCH_BYTES];
    size_t total = 0;
    if (ssl == NULL || (BIO_pending(SSL_get_rbio(ssl)) == 0 && SSL_pending(ssl) == 0)) {
        const ssize_t got = recv(fd, ssl != NULL ? records : into, ssl != NULL ? sizeof records : room, MSG_DONTWAIT);
        if (got <= 0 || ssl == NULL)
            return got > 0 ? got : 0;
        BIO_write(SSL_get_rbio(ssl), records, (int)got);
    }
    for (size_t bytes; total < room && (BIO_pending(SSL_get_rbio(ssl)) != 0 || SSL_pending(ssl) != 0) &&
                       SSL_read_ex(ssl, into + total, room - total, &bytes);)
        total += bytes;
    return total;
}

static _Noreturn void relay(int fd, SSL *ssl, struct ring *out, struct ring *in) {
    for (;;) {
        uint8_t *place;
        size_t bytes = next_piece(out, false, &place);
        if (bytes != 0) {
            send_piece(fd, ssl, place, bytes);
            advance(&out->read, bytes);
            continue;
        }
        const size_t room = next_piece(in, true, &place);
        bytes = room != 0 ? receive_piece(fd, ssl, place, room) : 0;
        advance(&in->written, bytes);
        if (bytes < BATCH_BYTES / 4)
            sched_yield();
    }
}

static int by_value(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 9);
    const bool dials = strcmp(argv[1], "dial") == 0, streams = strcmp(argv[3], "stream") == 0;
    const size_t bytes = strtoul(argv[4], NULL, 10), count = strtoul(argv[5], NULL, 10);
    struct ring *rings = mmap(NULL, 2 * sizeof *rings, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(rings != MAP_FAILED);
    struct ring *out = &rings[0], *in = &rings[1];
    const int fd = open_socket(dials, argv[6], argv[8]);
    SSL *ssl = strcmp(argv[2], "tls") == 0 ? start_tls(fd, dials) : NULL;
    if (fork() == 0) {
        OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
        relay(fd, ssl, out, in);
    }
    uint8_t *message = memset(aligned_alloc(4096, (bytes + 4095) / 4096 * 4096), dials, bytes);
    double *times = calloc(streams ? 1 : count, sizeof *times);
    const double start = seconds_now();
    for (size_t index = 0; index < count; index++) {
        const double began = streams ? 0 : seconds_now();
        copy_message(dials ? out : in, dials, message, bytes);
        if (!streams || index + 1 == count)
            copy_message(dials ? in : out, !dials, message, bytes);
        if (!streams)
            times[index] = (seconds_now() - began) * 1e6 / 2;
    }
    const double seconds = seconds_now() - start;
    CHECK(is_filled(message, bytes, 1));
    if (!dials) {
        pause(); // Its relay may still be sending.
    } else if (streams) {
        printf("rate %f\n", 8e-9 * (double)(bytes * count) / seconds);
    } else {
        qsort(times, count, sizeof *times, by_value);
        printf("median %f p99 %f\n", times[count / 2], times[count * 99 / 100]);
    }
    free(times);
    free(message);
    return 0;
}
