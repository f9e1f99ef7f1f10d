// TLS on a socket pair, with the system's OpenSSL in the place of Node's.
#include <doctest/doctest.h>
#include <openssl/ssl.h>

#include "engine/link/tls_stream.h"
#include "rig.h"

namespace verbway::test {

TEST_CASE("link: TLS renews its keys in time, and traffic goes on") {
    constexpr uint64_t kRecordsPerKey = 16;
    constexpr uint32_t kBytes = 32 * kChunk;
    Rig rig;
    int sockets[2];
    checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), "create a socket pair");
    const link::TlsSession::Key key{1, 2, 3};
    const std::array sessions{std::make_shared<link::TlsSession>(sockets[0], key, true),
                              std::make_shared<link::TlsSession>(sockets[1], key, false)};
    for (const size_t side : {0, 1, 0, 1}) {
        sessions.at(side)->step();
    }
    CHECK(SSL_get_negotiated_group(sessions[0]->get()) == NID_X25519);
    for (const size_t side : {0, 1}) {
        Shard &shard = side == 0 ? rig.here : rig.there;
        static_cast<link::Link *>(shard.forwarding().link(kLink))
            ->connect(
                std::make_unique<link::TlsStream>(std::make_unique<link::TcpStream>(shard, Descriptor(sockets[side])),
                                                  sessions.at(side), kRecordsPerKey));
    }
    static uint64_t updates;
    updates = 0;
    SSL_set_msg_callback(sessions[1]->get(), [](int writes, int, int type, const void *bytes, size_t, SSL *, void *) {
        updates +=
            writes == 0 && type == SSL3_RT_HANDSHAKE && *static_cast<const uint8_t *>(bytes) == SSL3_MT_KEY_UPDATE;
    });

    Library &near = rig.start(rig.here, kBytes);
    Library &far = rig.start(rig.there, kBytes);
    Qp &qp = rig.connect(near, far).from;
    qp.post({IBV_WR_RDMA_WRITE, kBytes});
    CHECK(rig.time_to_complete(qp, 1) != kNever);
    CHECK((near.memory == far.memory));
    // A key may last for one write more than its count.
    CHECK(updates >= kBytes / SSL3_RT_MAX_PLAIN_LENGTH / (kRecordsPerKey + 8));
    CHECK(rig.reported(Event::Kind::kLinkDown) == 0);
}

} // namespace verbway::test
