#include "engine/link/tls_session.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <cerrno>
#include <string_view>

#include "engine/base/types.h"

namespace verbway::link {
namespace {

constexpr std::string_view kKeyName = "verbway link";

// The form in which OpenSSL takes a pre-shared key. Null without memory.
SSL_SESSION *shared_key_of(SSL *ssl) {
    constexpr std::array<uint8_t, 2> kAes128GcmSha256 = {0x13, 0x01};
    const TlsSession::Key &key = static_cast<const TlsSession *>(SSL_get_app_data(ssl))->key();
    SSL_SESSION *session = SSL_SESSION_new();
    if (session == nullptr || SSL_SESSION_set1_master_key(session, key.data(), key.size()) != 1 ||
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, kAes128GcmSha256.data())) != 1 ||
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) != 1) {
        SSL_SESSION_free(session);
        return nullptr;
    }
    return session;
}

int offer_key(SSL *ssl, const EVP_MD * /*digest*/, const uint8_t **name, size_t *name_bytes, SSL_SESSION **session) {
    *name = reinterpret_cast<const uint8_t *>(kKeyName.data());
    *name_bytes = kKeyName.size();
    *session = shared_key_of(ssl);
    return *session != nullptr ? 1 : 0;
}

int find_key(SSL *ssl, const uint8_t * /*name*/, size_t /*name_bytes*/, SSL_SESSION **session) {
    *session = shared_key_of(ssl);
    return *session != nullptr ? 1 : 0;
}

// It has no certificate and trusts none, so only the key can complete a handshake.
SSL_CTX *make_context() {
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
        SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1 ||
        SSL_CTX_set1_groups_list(context, "X25519:P-256") != 1 || SSL_CTX_set_num_tickets(context, 0) != 1) {
        SSL_CTX_free(context);
        throw Refusal(EPROTO, "cannot set up TLS 1.3: " + take_tls_error());
    }
    SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    return context;
}

SSL_CTX *shared_context() {
    static SSL_CTX *const context = make_context();
    return context;
}

} // namespace

std::string take_tls_error() {
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason != nullptr ? reason : "the connection ended";
}

TlsSession::TlsSession(int socket, const Key &key, bool is_client)
    : key_(key), ssl_(SSL_new(shared_context()), SSL_free) {
    if (!ssl_ || SSL_set_fd(get(), socket) != 1 || SSL_set_app_data(get(), this) != 1) {
        throw Refusal(ENOMEM, "cannot start a TLS handshake: " + take_tls_error());
    }
    SSL_set_verify(get(), is_client ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
    is_client ? SSL_set_connect_state(get()) : SSL_set_accept_state(get());
}

TlsSession::~TlsSession() {
    OPENSSL_cleanse(key_.data(), key_.size());
}

TlsSession::Progress TlsSession::step() {
    ERR_clear_error();
    const int error = SSL_get_error(get(), SSL_do_handshake(get()));
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) {
        return error == SSL_ERROR_WANT_READ ? Progress::kWantsToRead : Progress::kWantsToWrite;
    }
    if (error != SSL_ERROR_NONE || SSL_session_reused(get()) != 1) {
        throw Refusal(EPROTO, "the TLS handshake failed: " + take_tls_error());
    }
    OPENSSL_cleanse(key_.data(), key_.size());
    done_ = true;
    return Progress::kDone;
}

} // namespace verbway::link
