// The rsocket protocol, as rdma-core speaks it.
//
// A stream is RDMA WRITEs with immediate data. The receiver grants stretches of its buffer by writing them, in turn,
// into the slots of the sender's table, and the sender fills each to its end. It also grants a number of messages.
#ifndef VERBWAY_RSOCKETS_WIRE_H
#define VERBWAY_RSOCKETS_WIRE_H

#include <endian.h>
#include <stdint.h>

// In a table, in the byte order of the table's owner. In a greeting, big-endian.
struct rs_span {
    uint64_t address;
    uint32_t key;
    uint32_t length;
};

// These follow the slots in the table.
struct rs_mapping {
    uint64_t offset;
    struct rs_span span;
};

enum { RS_VERSION = 1, RS_BIG_ENDIAN = 1 << 0, RS_HAS_MAPPINGS = 1 << 1 };
enum { RS_OWN_BYTE_ORDER = BYTE_ORDER == BIG_ENDIAN ? RS_BIG_ENDIAN : 0 };

// The private data of a connection's request, and of its answer.
struct rs_greeting {
    uint8_t version;
    uint8_t flags;
    uint16_t messages; // How many the peer may send at first.
    uint8_t reserved[3];
    uint8_t mappings;     // Up to 128 as it is; above that, 128 plus the count in units of 256.
    struct rs_span table; // Its length counts slots.
    struct rs_span first_grant;
};

enum { RS_MOST_PLAIN_MAPPINGS = 128, RS_MAPPINGS_UNIT = 256, RS_MOST_MAPPINGS = 127 * RS_MAPPINGS_UNIT };

// Immediate data: a type in the top three bits, and a value.
enum { RS_TYPE_SHIFT = 29, RS_VALUE_MASK = (1 << RS_TYPE_SHIFT) - 1 };
enum rs_message_type {
    RS_DATA = 0,    // So many bytes were written.
    RS_CREDIT = 4,  // The count of messages, modulo 2^16, at which the sender must stop. May fill a slot.
    RS_MAPPING = 6, // The mapping at this index was written.
    RS_CONTROL = 7,
};
enum { RS_DISCONNECT = 0, RS_SHUTDOWN = 2 };

static inline uint32_t rs_message(enum rs_message_type type, uint32_t value) {
    return htobe32((uint32_t)type << RS_TYPE_SHIFT | value);
}

// Datagrams go by UDP, behind an introduction, until each side knows the other's UD QP.
enum { RS_INTRODUCTION_TAG = 0x55555555, RS_QP_NUM_MASK = 0xffffff };
struct rs_introduction {
    uint32_t tag;
    uint8_t ip_version;
    uint8_t type; // RS_DATA, which is answered, or RS_CONTROL.
    uint8_t length;
    uint8_t reserved;
    uint32_t qp_num;
    uint8_t source[16]; // Four bytes for IPv4.
};
enum { RS_IPV4_INTRODUCTION_BYTES = 16, RS_IPV6_INTRODUCTION_BYTES = 28 };

// Before each datagram on a QP.
struct rs_sender {
    uint8_t ip_version;
    uint8_t length;
    uint16_t port;
    union {
        uint8_t ipv4[4];
        struct {
            uint32_t flow;
            uint8_t ipv6[16];
        };
    };
};
enum { RS_IPV4_SENDER_BYTES = 8, RS_IPV6_SENDER_BYTES = 24, RS_DATAGRAM_BYTES = 2048 };

_Static_assert(sizeof(struct rs_greeting) == 40 && sizeof(struct rs_mapping) == 24, "the protocol's sizes");
_Static_assert(sizeof(struct rs_introduction) == RS_IPV6_INTRODUCTION_BYTES, "the protocol's size");
_Static_assert(sizeof(struct rs_sender) == RS_IPV6_SENDER_BYTES, "the protocol's size");

#endif
