#include "engine/link/tls_stream.h"

#include <openssl/ssl.h>

#include <cerrno>

namespace verbway::link {

TlsStream::TlsStream(std::unique_ptr<Stream> carrier, std::shared_ptr<TlsSession> session, uint64_t records_per_key)
    : carrier_(std::move(carrier)), session_(std::move(session)), records_per_key_(records_per_key) {
    if (!session_->is_done()) {
        throw Refusal(EINVAL, "the link's TLS handshake is not done");
    }
    BIO *bio = make_bio();
    SSL_set_bio(session_->get(), bio, bio);
}

BIO *TlsStream::make_bio() {
    static const BIO_METHOD *const method = [] {
        BIO_METHOD *made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "verbway link");
        if (made == nullptr) {
            throw std::bad_alloc();
        }
        BIO_meth_set_write_ex(made, [](BIO *bio, const char *bytes, size_t length, size_t *taken) -> int {
            *taken = length;
            return static_cast<TlsStream *>(BIO_get_data(bio))
                ->take_records({reinterpret_cast<const uint8_t *>(bytes), length});
        });
        BIO_meth_set_read_ex(made, [](BIO *bio, char *bytes, size_t length, size_t *given) -> int {
            *given =
                static_cast<TlsStream *>(BIO_get_data(bio))->give_records({reinterpret_cast<uint8_t *>(bytes), length});
            *given == 0 ? BIO_set_retry_read(bio) : BIO_clear_retry_flags(bio);
            return *given != 0;
        });
        BIO_meth_set_ctrl(made, [](BIO *, int command, long, void *) -> long { return command == BIO_CTRL_FLUSH; });
        return made;
    }();
    BIO *bio = BIO_new(method);
    if (bio == nullptr) {
        throw std::bad_alloc();
    }
    BIO_set_data(bio, this);
    BIO_set_init(bio, 1);
    return bio;
}

void TlsStream::start(Stream::Owner &owner) {
    owner_ = &owner;
    carrier_->start(*this);
    check_carrier();
}

void TlsStream::check_carrier() {
    if (carrier_->failed()) {
        fail(carrier_->failure());
    }
}

bool TlsStream::take_records(ConstBytes records) {
    const bool has_room = sealed_.reserve(records.size());
    if (has_room) {
        sealed_.append(records.data(), records.size());
    }
    return has_room;
}

void TlsStream::seal(ConstBytes bytes) {
    SSL *ssl = session_->get();
    if (records_ >= records_per_key_ && SSL_key_update(ssl, SSL_KEY_UPDATE_NOT_REQUESTED) == 1) {
        records_ = 0;
    }
    records_ += (bytes.size() + SSL3_RT_MAX_PLAIN_LENGTH - 1) / SSL3_RT_MAX_PLAIN_LENGTH;
    if (size_t taken = 0; SSL_write_ex(ssl, bytes.data(), bytes.size(), &taken) != 1) {
        fail("cannot encrypt: " + take_tls_error());
    }
}

size_t TlsStream::write(ConstBytes head, ConstBytes body, bool more) {
    size_t taken = 0;
    for (ConstBytes left : {head, body}) {
        while (!left.empty() && !carrier_full_ && !failed()) {
            const size_t bytes = std::min(left.size(), kBatchBytes);
            seal(left.first(bytes));
            left = left.subspan(bytes);
            taken += bytes;
            if (sealed_.size() >= kBatchBytes) {
                flush(true);
            }
        }
    }
    if (!more) {
        push();
    }
    return taken;
}

void TlsStream::flush(bool more) {
    if (!sealed_.empty() && !carrier_full_) {
        sealed_.consume(carrier_->write({sealed_.data(), sealed_.size()}, {}, more));
        carrier_full_ = !sealed_.empty();
        check_carrier();
    }
}

void TlsStream::push() {
    flush(false);
    carrier_->push();
    check_carrier();
}

void TlsStream::on_writable() {
    carrier_full_ = false;
    push();
    if (!carrier_full_ || failed()) {
        owner_->on_writable();
    }
}

size_t TlsStream::give_records(std::span<uint8_t> into) {
    if (unopened_.empty() && may_read_) {
        unopened_ = {arrivals_.get(), carrier_->read({arrivals_.get(), kBatchBytes})};
        may_read_ = unopened_.size() == kBatchBytes;
    }
    const size_t bytes = std::min(into.size(), unopened_.size());
    std::copy_n(unopened_.data(), bytes, into.data());
    unopened_ = unopened_.subspan(bytes);
    return bytes;
}

size_t TlsStream::read(std::span<uint8_t> into) {
    SSL *ssl = session_->get();
    size_t total = 0;
    may_read_ = true;
    while (total < into.size() && !failed() && (may_read_ || !unopened_.empty() || SSL_pending(ssl) != 0)) {
        size_t bytes = 0;
        if (SSL_read_ex(ssl, into.data() + total, into.size() - total, &bytes) == 1) {
            total += bytes;
        } else if (SSL_get_error(ssl, 0) != SSL_ERROR_WANT_READ) {
            fail("TLS refused what arrived, which may have been changed on its way: " + take_tls_error());
        }
    }
    check_carrier();
    return total;
}

} // namespace verbway::link
