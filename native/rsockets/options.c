// rsetsockopt, rgetsockopt and rfcntl. What is not in the table goes to a datagram socket's UDP socket.
#include <infiniband/sa.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rsockets/inflow.h"
#include "rsockets/service.h"
#include "rsockets/stream_kind.h"

enum form { FLAG, NUMBER, POSITIVE, BUFFER, QUEUE, TIMEOUT, LINGER };

struct option {
    int level;
    int name;
    enum form form;
    size_t offset;
};

#define AT(member) offsetof(struct rs_options, member)
static const struct option table[] = {
    {SOL_SOCKET, SO_SNDBUF, BUFFER, AT(send_bytes)},
    {SOL_SOCKET, SO_RCVBUF, BUFFER, AT(receive_bytes)},
    {SOL_SOCKET, SO_SNDTIMEO, TIMEOUT, AT(send_timeout)},
    {SOL_SOCKET, SO_RCVTIMEO, TIMEOUT, AT(receive_timeout)},
    {SOL_SOCKET, SO_LINGER, LINGER, AT(linger)},
    {SOL_SOCKET, SO_REUSEADDR, FLAG, AT(reuse_address)},
    {SOL_SOCKET, SO_KEEPALIVE, FLAG, AT(keepalive)},
    {SOL_SOCKET, SO_OOBINLINE, FLAG, AT(urgent_inline)},
    {IPPROTO_IP, IP_TOS, NUMBER, AT(type_of_service)},
    {IPPROTO_IPV6, IPV6_TCLASS, NUMBER, AT(type_of_service)},
    {IPPROTO_IPV6, IPV6_V6ONLY, FLAG, AT(ipv6_only)},
    {IPPROTO_TCP, TCP_NODELAY, FLAG, AT(no_delay)},
    {IPPROTO_TCP, TCP_CORK, FLAG, AT(cork)},
    {IPPROTO_TCP, TCP_QUICKACK, FLAG, AT(quick_ack)},
    {IPPROTO_TCP, TCP_KEEPIDLE, POSITIVE, AT(keepalive_seconds)},
    {IPPROTO_TCP, TCP_KEEPINTVL, POSITIVE, AT(keepalive_interval)},
    {IPPROTO_TCP, TCP_KEEPCNT, POSITIVE, AT(keepalive_count)},
    {IPPROTO_TCP, TCP_USER_TIMEOUT, NUMBER, AT(user_timeout)},
    {SOL_RDMA, RDMA_SQSIZE, QUEUE, AT(send_depth)},
    {SOL_RDMA, RDMA_RQSIZE, QUEUE, AT(receive_depth)},
    {SOL_RDMA, RDMA_INLINE, QUEUE, AT(inline_bytes)},
    {SOL_RDMA, RDMA_IOMAPSIZE, QUEUE, AT(mappings)},
};
#undef AT

// Programs size their datagrams by this, and one of this size goes by the QP.
enum { SEGMENT_BYTES = RS_DATAGRAM_BYTES - RS_IPV6_SENDER_BYTES, SECOND_US = 1000000 };

static const struct option *option_of(int level, int name) {
    for (size_t index = 0; index < sizeof table / sizeof table[0]; index++) {
        if (table[index].level == level && table[index].name == name)
            return &table[index];
    }
    return NULL;
}

static socklen_t size_of(const struct option *option) {
    return option->form == TIMEOUT  ? sizeof(struct timeval)
           : option->form == LINGER ? sizeof(struct linger)
                                    : sizeof(int);
}

static int store(struct rs_socket *socket, const struct option *option, const void *given) {
    union {
        int number;
        struct timeval timeout;
        struct linger linger;
    } value;
    memcpy(&value, given, size_of(option));
    if (option->form == TIMEOUT &&
        (value.timeout.tv_sec < 0 || value.timeout.tv_usec < 0 || value.timeout.tv_usec >= SECOND_US))
        return EDOM;
    if ((option->form == POSITIVE && value.number <= 0) || (option->form == QUEUE && socket->queues.qp))
        return EINVAL;
    // Programs ask for buffers at any time, and take what they get.
    if (option->form == BUFFER && socket->queues.qp)
        return 0;
    if (option->form == BUFFER)
        value.number = 2 * (int)rs_least((unsigned)value.number, RS_MOST_BUFFER_BYTES / 2);
    if (option->form == FLAG)
        value.number = value.number != 0;
    memcpy((char *)&socket->options + option->offset, &value, size_of(option));
    rs_fit_sizes(&socket->options);
    return 0;
}

static int set_option(struct rs_socket *socket, int level, int name, const void *value, socklen_t size) {
    const struct option *option = option_of(level, name);
    const bool is_stream = socket->kind == &rs_stream_kind;
    if (!is_stream && level != SOL_RDMA && syscall(SYS_setsockopt, socket->fd, level, name, value, size))
        return errno;
    if (!option && !is_stream && level != SOL_RDMA)
        return 0;
    // The route follows from the addresses, and a QP has neither segments nor a choice of congestion control.
    if ((level == SOL_RDMA && name == RDMA_ROUTE) ||
        (level == IPPROTO_TCP && (name == TCP_MAXSEG || name == TCP_CONGESTION)))
        return 0;
    if (!option)
        return ENOPROTOOPT;
    if (!value || size < size_of(option))
        return value ? EINVAL : EFAULT;
    const int error = store(socket, option, value);
    if (error || !is_stream)
        return error;
    if (socket->options.keepalive)
        rs_service_tick();
    return rs_stream_apply_options(socket);
}

int rsetsockopt(int socket, int level, int optname, const void *optval, socklen_t optlen) {
    struct rs_socket *entered = rs_enter(socket);
    return entered ? rs_leave(entered, set_option(entered, level, optname, optval, optlen)) : -1;
}

static int give(const void *value, socklen_t whole, void *to, socklen_t *size) {
    *size = rs_least(*size, whole);
    memcpy(to, value, *size);
    return 0;
}

static int give_number(int number, void *to, socklen_t *size) {
    return give(&number, sizeof number, to, size);
}

static int give_tcp_info(const struct rs_socket *socket, void *to, socklen_t *size) {
    const struct rs_stream *stream = rs_stream_of(socket);
    struct tcp_info info = {.tcpi_state = TCP_CLOSE,
                            .tcpi_snd_mss = SEGMENT_BYTES,
                            .tcpi_rcv_mss = SEGMENT_BYTES,
                            .tcpi_snd_cwnd = socket->options.send_bytes / SEGMENT_BYTES};
    if (stream->phase == RS_LISTENING || stream->phase == RS_CONNECTING)
        info.tcpi_state = stream->phase == RS_LISTENING ? TCP_LISTEN : TCP_SYN_SENT;
    else if (stream->phase == RS_ESTABLISHED && !stream->flow.is_broken)
        info.tcpi_state = stream->flow.peer_stopped_writing ? TCP_CLOSE_WAIT : TCP_ESTABLISHED;
    return give(&info, sizeof info, to, size);
}

static int give_route(const struct rs_socket *socket, void *to, socklen_t *size) {
    enum { EXACTLY = 2 << 6, REVERSIBLE = 1 << 7, FLOW_SHIFT = 8 };
    struct ibv_path_data route = {.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL};
    if (*size < sizeof route)
        return EINVAL;
    if (!socket->is_connected)
        return give(&route, 0, to, size);
    const struct ibv_sa_path_rec *path = rs_stream_of(socket)->id->route.path_rec;
    route.path = (struct ibv_path_record){.dgid = path->dgid,
                                          .sgid = path->sgid,
                                          .flowlabel_hoplimit =
                                              htobe32(be32toh(path->flow_label) << FLOW_SHIFT | path->hop_limit),
                                          .tclass = path->traffic_class,
                                          .reversible_numpath = REVERSIBLE | 1,
                                          .pkey = path->pkey,
                                          .mtu = EXACTLY | path->mtu,
                                          .rate = EXACTLY | path->rate,
                                          .packetlifetime = EXACTLY | path->packet_life_time};
    return give(&route, sizeof route, to, size);
}

static int get_stream_option(struct rs_socket *socket, int level, int name, void *to, socklen_t *size) {
    static const char congestion_control[16] = "rdma";
    if (level == SOL_RDMA && name == RDMA_ROUTE)
        return give_route(socket, to, size);
    if (level == IPPROTO_TCP && name == TCP_INFO)
        return give_tcp_info(socket, to, size);
    if (level == IPPROTO_TCP && name == TCP_CONGESTION)
        return give(congestion_control, sizeof congestion_control, to, size);
    if (level == IPPROTO_TCP && name == TCP_MAXSEG)
        return give_number(SEGMENT_BYTES, to, size);
    switch (level == SOL_SOCKET ? name : -1) {
    case SO_TYPE:
        return give_number(SOCK_STREAM, to, size);
    case SO_DOMAIN:
        return give_number(socket->family, to, size);
    case SO_PROTOCOL:
        return give_number(IPPROTO_TCP, to, size);
    case SO_ACCEPTCONN:
        return give_number(rs_stream_of(socket)->phase == RS_LISTENING, to, size);
    case SO_BROADCAST:
        return give_number(0, to, size);
    default:
        return ENOPROTOOPT;
    }
}

static int get_option(struct rs_socket *socket, int level, int name, void *to, socklen_t *size) {
    const struct option *option = option_of(level, name);
    const bool is_stream = socket->kind == &rs_stream_kind;
    if (!to || !size)
        return EFAULT;
    if (level == SOL_SOCKET && name == SO_ERROR)
        return give_number(rs_take_error(socket), to, size);
    if (!is_stream && level != SOL_RDMA && (!option || option->form != BUFFER))
        return syscall(SYS_getsockopt, socket->fd, level, name, to, size) ? errno : 0;
    if (!option)
        return is_stream ? get_stream_option(socket, level, name, to, size) : ENOPROTOOPT;
    const void *value = (const char *)&socket->options + option->offset;
    return option->form == FLAG ? give_number(*(const int *)value > 0, to, size)
                                : give(value, size_of(option), to, size);
}

int rgetsockopt(int socket, int level, int optname, void *optval, socklen_t *optlen) {
    struct rs_socket *entered = rs_enter(socket);
    return entered ? rs_leave(entered, get_option(entered, level, optname, optval, optlen)) : -1;
}

int rfcntl(int socket, int cmd, ...) {
    va_list arguments;
    va_start(arguments, cmd);
    // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): clang-tidy 14 misses the va_start.
    const int flags = cmd == F_SETFL || cmd == F_SETFD ? va_arg(arguments, int) : 0;
    va_end(arguments);
    struct rs_socket *entered = rs_enter(socket);
    if (!entered)
        return -1;
    int result = 0;
    if (cmd == F_GETFL)
        result = entered->status_flags | O_RDWR;
    else if (cmd == F_GETFD)
        result = entered->descriptor_flags;
    else if (cmd == F_SETFL)
        entered->status_flags = flags & ~O_ACCMODE;
    else if (cmd == F_SETFD)
        entered->descriptor_flags = flags;
    else
        result = -ENOTSUP;
    rs_unlock(entered);
    return (int)rs_result(result);
}
