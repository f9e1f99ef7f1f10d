// TLS records on another stream. OpenSSL works between two buffers, so that one call to that stream moves many records.
#pragma once

#include "engine/link/backlog.h"
#include "engine/link/stream.h"
#include "engine/link/tls_session.h"

struct bio_st;

namespace verbway::link {

class TlsStream final : public Stream, private Stream::Owner {
public:
    // A quarter of the 2^24 that AES-GCM allows, with a margin (RFC 8446, 5.5).
    static constexpr uint64_t kRecordsPerKey = 1U << 22;

    // Throws a Refusal unless the session's handshake is done.
    TlsStream(std::unique_ptr<Stream> carrier, std::shared_ptr<TlsSession> session,
              uint64_t records_per_key = kRecordsPerKey);

    void start(Stream::Owner &owner) override;
    size_t write(ConstBytes head, ConstBytes body, bool more) override;
    void push() override;
    size_t read(std::span<uint8_t> into) override;
    [[nodiscard]] size_t unacknowledged() const override { return sealed_.size() + carrier_->unacknowledged(); }
    void set_reading(bool is_reading) override { carrier_->set_reading(is_reading); }
    void set_dscp(uint8_t dscp) override { carrier_->set_dscp(dscp); }

private:
    static constexpr size_t kBatchBytes = size_t{128} << 10;

    void on_readable() override {
        check_carrier();
        owner_->on_readable();
    }
    void on_writable() override;
    bio_st *make_bio();
    bool take_records(ConstBytes records);
    size_t give_records(std::span<uint8_t> into);
    void seal(ConstBytes bytes);
    void flush(bool more);
    void check_carrier();

    std::unique_ptr<Stream> carrier_;
    std::shared_ptr<TlsSession> session_;
    Stream::Owner *owner_ = nullptr;
    const uint64_t records_per_key_;
    uint64_t records_ = 0; // under the present key
    Backlog sealed_;
    std::unique_ptr<uint8_t[]> arrivals_ = std::make_unique_for_overwrite<uint8_t[]>(kBatchBytes);
    ConstBytes unopened_; // of `arrivals_`
    bool may_read_ = false;
    bool carrier_full_ = false;
};

} // namespace verbway::link
