#include <microhttpd.h>
#include <stdbool.h>
#include <string.h>

// Swift can call neither variadic functions nor macros with casts, and the names that it gives to the cases of an
// enum depend on the library's version.

typedef void *(*nq_target_callback)(void *context, const char *target, struct MHD_Connection *connection);

static inline size_t nq_leave_escaped(void *context, struct MHD_Connection *connection, char *text) {
    return strlen(text);
}

/// Starts a daemon that has no thread and no listening socket: its owner accepts connections and calls MHD_run.
static inline struct MHD_Daemon *nq_start_daemon(
    void *context, size_t pool_size, unsigned connection_limit, unsigned idle_seconds,
    MHD_NotifyConnectionCallback on_connection, nq_target_callback on_target, MHD_AccessHandlerCallback on_request,
    MHD_RequestCompletedCallback on_completion) {
    return MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_request, context,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, pool_size,
        MHD_OPTION_CONNECTION_LIMIT, connection_limit,
        MHD_OPTION_CONNECTION_TIMEOUT, idle_seconds,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, context,
        MHD_OPTION_URI_LOG_CALLBACK, on_target, context,
        MHD_OPTION_NOTIFY_COMPLETED, on_completion, context,
        MHD_OPTION_UNESCAPE_CALLBACK, nq_leave_escaped, NULL,
        MHD_OPTION_END);
}

static inline int nq_daemon_poller(struct MHD_Daemon *daemon) {
    const union MHD_DaemonInfo *info = MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_EPOLL_FD);
    return info ? info->epoll_fd : -1;
}

static inline int nq_connection_socket(struct MHD_Connection *connection) {
    const union MHD_ConnectionInfo *info = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    return info ? info->connect_fd : -1;
}

static inline void *nq_connection_context(struct MHD_Connection *connection) {
    const union MHD_ConnectionInfo *info = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT);
    return info ? info->socket_context : NULL;
}

/// How much of a connection's pool its request holds, at most: the head, a copy of `Cookie`, a record for each value,
/// and some slack for alignment.
static inline long nq_pool_taken_by_request(struct MHD_Connection *connection) {
    const union MHD_ConnectionInfo *info = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
    const char *cookie = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_COOKIE);
    int values = MHD_get_connection_values(connection, MHD_HEADER_KIND | MHD_COOKIE_KIND | MHD_FOOTER_KIND, NULL, NULL);
    return (long)(info ? info->header_size : 0) + (long)(cookie ? strlen(cookie) : 0) + 64L * values + 256;
}

static inline bool nq_has_unread_input(int socket) {
    char byte;
    return recv(socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

static inline struct MHD_Response *nq_response_from_copy(const void *bytes, size_t count) {
    return MHD_create_response_from_buffer(count, (void *)bytes, MHD_RESPMEM_MUST_COPY);
}

/// Makes a response of unknown length end with its connection, in place of chunked framing.
static inline void nq_response_ends_by_closing(struct MHD_Response *response) {
    MHD_set_response_options(response, MHD_RF_HTTP_VERSION_1_0_ONLY, MHD_RO_END);
}

static const enum MHD_ValueKind nq_header_kind = MHD_HEADER_KIND;
static const enum MHD_ConnectionNotificationCode nq_connection_started = MHD_CONNECTION_NOTIFY_STARTED;
static const enum MHD_RequestTerminationCode nq_timed_out = MHD_REQUEST_TERMINATED_TIMEOUT_REACHED;
static const uint64_t nq_size_unknown = MHD_SIZE_UNKNOWN;
static const ssize_t nq_end_of_stream = MHD_CONTENT_READER_END_OF_STREAM;
static const ssize_t nq_end_with_error = MHD_CONTENT_READER_END_WITH_ERROR;
