#include "hold.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int outcome_of(int connection, const char *id) {
    char text[1024];
    int length = snprintf(text, sizeof text, "GET /v1/attachments/%s/hold HTTP/1.1\r\nHost: localhost\r\n\r\n", id);
    if (send(connection, text, (size_t)length, MSG_NOSIGNAL) != length)
        return HOLD_NO_ROUTER;
    // The headers come in one write, and a hold has no body.
    ssize_t received = recv(connection, text, sizeof text - 1, 0);
    text[received > 0 ? received : 0] = '\0';
    if (strstr(text, "HTTP/1.1 200") == text)
        return connection;
    return strstr(text, "HTTP/1.1 404") == text ? HOLD_NO_ATTACHMENT : HOLD_NO_ROUTER;
}

int hold_attachment(const char *api_socket, const char *id) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s", api_socket);
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection < 0)
        return HOLD_NO_ROUTER;
    int outcome = connect(connection, (const struct sockaddr *)&address, sizeof address) == 0
                      ? outcome_of(connection, id)
                      : HOLD_NO_ROUTER;
    if (outcome < 0)
        close(connection);
    return outcome;
}
