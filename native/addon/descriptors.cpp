// What Node lacks: packet sockets that pass descriptors, sealed memory, and watching a descriptor.
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <uv.h>

#include <climits>
#include <cstring>
#include <string_view>

#include "addon/binding.h"

namespace verbway::addon {

namespace {

using Info = Napi::CallbackInfo;
constexpr size_t kMostDescriptors = 253; // the kernel's limit, so that it drops none for want of room

Napi::Value number(const Info &info, double value) {
    return Napi::Number::New(info.Env(), value);
}

// A path too long for sun_path is reached through a descriptor of its directory.
class SocketAddress {
public:
    explicit SocketAddress(const Napi::Value &value) {
        std::string path = value.As<Napi::String>();
        const size_t slash = path.rfind('/');
        if (path.size() >= sizeof(address_.sun_path) && slash != std::string::npos) {
            directory_ = Descriptor(checked(open(path.substr(0, slash + 1).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC),
                                            ("open the directory of " + path).c_str()));
            path = "/proc/self/fd/" + std::to_string(directory_.get()) + path.substr(slash);
        }
        if (path.empty() || path.size() >= sizeof(address_.sun_path) || path.find('\0') != std::string::npos) {
            throw Refusal(EINVAL, "a socket's name is empty, too long, or holds a NUL");
        }
        address_.sun_family = AF_UNIX;
        std::memcpy(address_.sun_path, path.c_str(), path.size() + 1);
    }
    [[nodiscard]] const sockaddr *get() const { return reinterpret_cast<const sockaddr *>(&address_); }

private:
    Descriptor directory_;
    sockaddr_un address_{};
};

Descriptor unix_socket(int type) {
    return Descriptor(checked(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "create a socket"));
}

Napi::Value listen_on(const Info &info) {
    Descriptor listener = unix_socket(info[1].IsUndefined() ? SOCK_SEQPACKET : SOCK_STREAM);
    guard_client_socket(listener.get());
    const std::string what = "listen on " + info[0].As<Napi::String>().Utf8Value();
    checked(bind(listener.get(), SocketAddress(info[0]).get(), sizeof(sockaddr_un)), what.c_str());
    checked(listen(listener.get(), SOMAXCONN), what.c_str());
    return number(info, listener.release());
}

Napi::Value connect_to(const Info &info) {
    Descriptor connection = unix_socket(SOCK_SEQPACKET);
    const std::string what = "connect to " + info[0].As<Napi::String>().Utf8Value();
    checked(connect(connection.get(), SocketAddress(info[0]).get(), sizeof(sockaddr_un)), what.c_str());
    return number(info, connection.release());
}

Napi::Value tcp_socket(const Info &info) {
    const int family = to_u32(info[0]) == 6 ? AF_INET6 : AF_INET;
    return number(info, checked(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "create a socket"));
}

Napi::Value prefer_cubic(const Info &info) {
    constexpr std::string_view kCubic = "cubic";
    (void)setsockopt(to_fd(info[0]), IPPROTO_TCP, TCP_CONGESTION, kCubic.data(), kCubic.size());
    return info.Env().Undefined();
}

bool would_block(ssize_t result) {
    return result < 0 && (errno == EAGAIN || errno == EINTR);
}

Napi::Value accept_one(const Info &info) {
    const int fd = accept4(to_fd(info[0]), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    return number(info, would_block(fd) || (fd < 0 && errno == ECONNABORTED) ? -1 : checked(fd, "accept"));
}

struct Message {
    explicit Message(const Napi::Value &bytes) {
        auto array = bytes.As<Napi::Uint8Array>();
        data = {array.Data(), array.ByteLength()};
        header.msg_iov = &data;
        header.msg_iovlen = 1;
    }
    void carry(size_t descriptors) {
        header.msg_control = control;
        header.msg_controllen = CMSG_SPACE(descriptors * sizeof(int));
    }
    iovec data{};
    msghdr header{};
    alignas(cmsghdr) char control[CMSG_SPACE(kMostDescriptors * sizeof(int))]{};
};

Napi::Value receive_message(const Info &info) {
    Message message(info[1]);
    const int socket = to_fd(info[0]);
    const bool trusted = info[2].IsArray();
    if (trusted) {
        message.carry(kMostDescriptors);
    }
    const ssize_t length = trusted ? recvmsg(socket, &message.header, MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC)
                                   : receive_from_client(socket, message.data.iov_base, message.data.iov_len);
    if (length < 0) {
        return number(info, would_block(length) ? -1 : errno == ECONNRESET ? 0 : checked(-1, "receive"));
    }
    const cmsghdr *control = CMSG_FIRSTHDR(&message.header);
    if (control != nullptr && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS) {
        auto fds = info[2].As<Napi::Array>();
        for (size_t offset = 0; offset < control->cmsg_len - CMSG_LEN(0); offset += sizeof(int)) {
            int fd;
            std::memcpy(&fd, CMSG_DATA(control) + offset, sizeof(fd));
            fds[fds.Length()] = fd;
        }
    }
    return number(info, static_cast<double>(length));
}

Napi::Value send_message(const Info &info) {
    Message message(info[1]);
    const uint32_t count = info[2].IsArray() ? info[2].As<Napi::Array>().Length() : 0;
    if (count > kMostDescriptors) {
        throw Refusal(EINVAL, "a message carries at most 253 descriptors");
    }
    if (count != 0) {
        message.carry(count);
        cmsghdr *control = CMSG_FIRSTHDR(&message.header);
        control->cmsg_level = SOL_SOCKET;
        control->cmsg_type = SCM_RIGHTS;
        control->cmsg_len = CMSG_LEN(count * sizeof(int));
        for (uint32_t index = 0; index < count; ++index) {
            const int fd = to_fd(info[2].As<Napi::Array>().Get(index));
            std::memcpy(CMSG_DATA(control) + index * sizeof(fd), &fd, sizeof(fd));
        }
    }
    const ssize_t sent = sendmsg(to_fd(info[0]), &message.header, MSG_DONTWAIT | MSG_NOSIGNAL);
    return Napi::Boolean::New(info.Env(), !would_block(sent) && checked(static_cast<int>(sent), "send") >= 0);
}

Napi::Value peer_credentials(const Info &info) {
    ucred peer{};
    socklen_t size = sizeof(peer);
    checked(getsockopt(to_fd(info[0]), SOL_SOCKET, SO_PEERCRED, &peer, &size), "read a peer's credentials");
    Napi::Object credentials = Napi::Object::New(info.Env());
    credentials["pid"] = peer.pid;
    credentials["uid"] = peer.uid;
    credentials["gid"] = peer.gid;
    return credentials;
}

Napi::Value peer_groups(const Info &info) {
    std::vector<gid_t> groups(NGROUPS_MAX);
    auto size = static_cast<socklen_t>(groups.size() * sizeof(gid_t));
    checked(getsockopt(to_fd(info[0]), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size), "read a peer's groups");
    Napi::Array list = Napi::Array::New(info.Env());
    for (uint32_t index = 0; index < size / sizeof(gid_t); ++index) {
        list[index] = groups[index];
    }
    return list;
}

Napi::Value allow_search(const Info &info) {
    constexpr auto kNobody = static_cast<uint32_t>(ACL_UNDEFINED_ID);
    const struct {
        posix_acl_xattr_header header;
        std::array<posix_acl_xattr_entry, 5> entries;
    } list{{POSIX_ACL_XATTR_VERSION},
           {{{ACL_USER_OBJ, ACL_READ | ACL_WRITE | ACL_EXECUTE, kNobody},
             {ACL_USER, ACL_EXECUTE, to_u32(info[1])},
             {ACL_GROUP_OBJ, 0, kNobody},
             {ACL_MASK, ACL_EXECUTE, kNobody},
             {ACL_OTHER, 0, kNobody}}}};
    const std::string path = info[0].As<Napi::String>();
    checked(lsetxattr(path.c_str(), "system.posix_acl_access", &list, sizeof(list), 0),
            ("set the access list of " + path).c_str());
    return info.Env().Undefined();
}

Napi::Value unread_bytes(const Info &info) {
    int bytes = 0;
    checked(ioctl(to_fd(info[0]), SIOCOUTQ, &bytes), "measure a socket's queue");
    return number(info, bytes);
}

Napi::Value both_ends(const Info &info, const int (&ends)[2]) {
    Napi::Array pair = Napi::Array::New(info.Env(), 2);
    pair[0U] = ends[0];
    pair[1U] = ends[1];
    return pair;
}

Napi::Value socket_pair(const Info &info) {
    const int type = info[0].As<Napi::String>().Utf8Value() == "stream" ? SOCK_STREAM : SOCK_SEQPACKET;
    int ends[2];
    checked(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends), "create a socket pair");
    guard_client_socket(ends[0]);
    guard_client_socket(ends[1]);
    return both_ends(info, ends);
}

Napi::Value make_descriptor_inbox(const Info &info) {
    int ends[2];
    checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "create a socket pair");
    // Nothing can be queued at the client's end, so our copy of it closes at once.
    shutdown(ends[1], SHUT_RD);
    return both_ends(info, ends);
}

// Only tmpfs and hugetlbfs have seals, and asking for them calls no file system, which could make us wait.
Napi::Value is_memory_file(const Info &info) {
    const int fd = to_fd(info[0]);
    return Napi::Boolean::New(info.Env(), fcntl(fd, F_GET_SEALS) >= 0 && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR);
}

Napi::Value close_socket_of_client(const Info &info) {
    close_client_socket(to_fd(info[0]));
    return info.Env().Undefined();
}

Napi::Value close_on_other_thread(const Info &info) {
    close_elsewhere(to_fd(info[0]));
    return info.Env().Undefined();
}

Napi::Value duplicate(const Info &info) {
    return number(info, checked(fcntl(to_fd(info[0]), F_DUPFD_CLOEXEC, 0), "duplicate a descriptor"));
}

Napi::Value make_pipe(const Info &info) {
    int ends[2];
    checked(pipe2(ends, O_CLOEXEC), "create a pipe");
    return both_ends(info, ends);
}

Napi::Value make_named_pipe(const Info &info) {
    const std::string path = info[0].As<Napi::String>();
    checked(mkfifo(path.c_str(), S_IRUSR | S_IWUSR), ("create " + path).c_str());
    const int fd = checked(open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC), ("open " + path).c_str());
    (void)fcntl(fd, F_SETPIPE_SZ, 1); // the kernel counts its size against all the pipes of our user
    return number(info, fd);
}

Napi::Value set_non_blocking(const Info &info) {
    const int fd = to_fd(info[0]);
    checked(fcntl(fd, F_SETFL, checked(fcntl(fd, F_GETFL), "read flags") | O_NONBLOCK), "set O_NONBLOCK");
    return info.Env().Undefined();
}

Napi::Value lock_file(const Info &info) {
    const int result = flock(to_fd(info[0]), LOCK_EX | LOCK_NB);
    return Napi::Boolean::New(info.Env(), !would_block(result) && checked(result, "lock a file") == 0);
}

Napi::Value make_sealed_memory(const Info &info) {
    return number(info, sealed_memory(info[0].As<Napi::String>().Utf8Value().c_str(), to_u64(info[1])).release());
}

// It owns itself until libuv has closed its handle.
class Watcher {
public:
    Watcher(int fd, const Napi::Function &listener, const std::shared_ptr<Watcher *> &self)
        : listener_(Napi::Persistent(listener)), context_(listener.Env(), "verbway watcher"), self_(self) {
        uv_loop_t *loop = nullptr;
        napi_get_uv_event_loop(listener.Env(), &loop);
        if (const int result = uv_poll_init(loop, &handle_, fd); result < 0) {
            throw Refusal(-result, "watch a descriptor");
        }
        handle_.data = this;
        *self_ = this;
    }

    void want(int events) {
        events_ = events;
        uv_poll_start(&handle_, events, on_ready);
    }

    void close() {
        *self_ = nullptr;
        uv_close(reinterpret_cast<uv_handle_t *>(&handle_),
                 [](uv_handle_t *handle) { delete static_cast<Watcher *>(handle->data); });
    }

private:
    static void on_ready(uv_poll_t *handle, int status, int events) {
        auto &watcher = *static_cast<Watcher *>(handle->data);
        if (status < 0) {
            watcher.want(watcher.events_); // libuv stops watching after an error
            events = UV_READABLE | UV_WRITABLE;
        }
        const Napi::Env env = watcher.listener_.Env();
        const Napi::HandleScope scope(env);
        try {
            watcher.listener_.MakeCallback(env.Global(),
                                           {Napi::Boolean::New(env, (events & UV_READABLE) != 0),
                                            Napi::Boolean::New(env, (events & UV_WRITABLE) != 0)},
                                           watcher.context_);
        } catch (const Napi::Error &error) {
            napi_fatal_exception(env, error.Value());
        }
    }

    uv_poll_t handle_{};
    int events_ = 0;
    Napi::FunctionReference listener_;
    Napi::AsyncContext context_;
    std::shared_ptr<Watcher *> self_; // null once closed
};

Napi::Value watch(const Info &info) {
    const auto self = std::make_shared<Watcher *>(nullptr);
    (new Watcher(to_fd(info[0]), info[1].As<Napi::Function>(), self))->want(UV_READABLE);
    Napi::Object watcher = Napi::Object::New(info.Env());
    define(watcher, "want", [self](const Info &call) {
        if (*self != nullptr) {
            (*self)->want((call[0].ToBoolean() ? UV_READABLE : 0) | (call[1].ToBoolean() ? UV_WRITABLE : 0));
        }
        return call.Env().Undefined();
    });
    define(watcher, "close", [self](const Info &call) {
        if (*self != nullptr) {
            (*self)->close();
        }
        return call.Env().Undefined();
    });
    return watcher;
}

} // namespace

void define_descriptors(Napi::Object &exports) {
    define(exports, "listen", listen_on);
    define(exports, "connect", connect_to);
    define(exports, "tcpSocket", tcp_socket);
    define(exports, "preferCubic", prefer_cubic);
    define(exports, "accept", accept_one);
    define(exports, "receive", receive_message);
    define(exports, "closeClientSocket", close_socket_of_client);
    define(exports, "closeElsewhere", close_on_other_thread);
    define(exports, "send", send_message);
    define(exports, "peerCredentials", peer_credentials);
    define(exports, "peerGroups", peer_groups);
    define(exports, "allowSearch", allow_search);
    define(exports, "unreadBytes", unread_bytes);
    define(exports, "watch", watch);
    define(exports, "socketPair", socket_pair);
    define(exports, "duplicate", duplicate);
    define(exports, "pipe", make_pipe);
    define(exports, "namedPipe", make_named_pipe);
    define(exports, "setNonBlocking", set_non_blocking);
    define(exports, "descriptorInbox", make_descriptor_inbox);
    define(exports, "isMemoryFile", is_memory_file);
    define(exports, "lockFile", lock_file);
    define(exports, "sealedMemory", make_sealed_memory);
}

} // namespace verbway::addon
