// A link's TLS 1.3 handshake. It runs on the socket before an engine thread gets that, so it holds up no traffic.
//
// Both ends prove that they have a key which their routers exchanged, for this one connection, over mutual TLS. X25519
// adds forward secrecy. In the router, OpenSSL is Node's own.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

struct ssl_st;

namespace verbway::link {

class TlsSession {
public:
    using Key = std::array<uint8_t, 32>;
    enum class Progress : uint8_t { kDone, kWantsToRead, kWantsToWrite };

    // The client speaks first. The caller keeps the socket. These two throw a Refusal.
    TlsSession(int socket, const Key &key, bool is_client);
    // Reads no byte beyond the handshake's.
    Progress step();

    TlsSession(const TlsSession &) = delete;
    TlsSession &operator=(const TlsSession &) = delete;
    ~TlsSession();

    [[nodiscard]] bool is_done() const { return done_; }
    [[nodiscard]] ssl_st *get() const { return ssl_.get(); }
    [[nodiscard]] const Key &key() const { return key_; }

private:
    Key key_;
    std::unique_ptr<ssl_st, void (*)(ssl_st *)> ssl_;
    bool done_ = false;
};

// Takes the reason for this thread's latest failure in OpenSSL.
std::string take_tls_error();

} // namespace verbway::link
