#include <curl/curl.h>
#include <dlfcn.h>
#include <linux/sockios.h>
#include <locale.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>

#if LIBCURL_VERSION_NUM < 0x075700
#error "netqueue needs libcurl 7.87 or later"
#endif

// Swift cannot call variadic C functions, so each type of argument gets a function of its own.
#define NQ_SETTER(name, type) \
    static inline CURLcode name(CURL *easy, CURLoption option, type value) { \
        return curl_easy_setopt(easy, option, value); \
    }
NQ_SETTER(nq_set_long, long)
NQ_SETTER(nq_set_size, curl_off_t)
NQ_SETTER(nq_set_string, const char *)
NQ_SETTER(nq_set_pointer, const void *)
NQ_SETTER(nq_set_data_callback, curl_write_callback)
NQ_SETTER(nq_set_progress_callback, curl_xferinfo_callback)
NQ_SETTER(nq_set_prereq_callback, curl_prereq_callback)
NQ_SETTER(nq_set_resolver_callback, curl_resolver_start_callback)
NQ_SETTER(nq_set_open_callback, curl_opensocket_callback)
NQ_SETTER(nq_set_close_callback, curl_closesocket_callback)
NQ_SETTER(nq_set_debug_callback, curl_debug_callback)
#undef NQ_SETTER

static inline long nq_get_long(CURL *easy, CURLINFO info) {
    long value = 0;
    curl_easy_getinfo(easy, info, &value);
    return value;
}

static inline curl_off_t nq_get_size(CURL *easy, CURLINFO info) {
    curl_off_t value = -1;
    curl_easy_getinfo(easy, info, &value);
    return value;
}

static inline const char *nq_get_string(CURL *easy, CURLINFO info) {
    char *value = NULL;
    curl_easy_getinfo(easy, info, &value);
    return value;
}

static inline void nq_multi_set_long(CURLM *multi, CURLMoption option, long value) {
    curl_multi_setopt(multi, option, value);
}

static inline void nq_multi_set_callbacks(
    CURLM *multi, void *context, curl_socket_callback on_socket, curl_multi_timer_callback on_timer) {
    curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, context);
    curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(multi, CURLMOPT_TIMERDATA, context);
    curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, on_timer);
}

// Swift does not import a macro that is made of other macros.
static inline CURLcode nq_global_init(void) { return curl_global_init(CURL_GLOBAL_DEFAULT); }

// Reads from a transfer's TLS session, if it uses OpenSSL. dlsym finds SSL_read in the copy that libcurl loaded.
static inline long nq_read_tls(CURL *easy, void *bytes, int count) {
    struct curl_tlssessioninfo *session = NULL;
    curl_easy_getinfo(easy, CURLINFO_TLS_SSL_PTR, &session);
    if (!session || session->backend != CURLSSLBACKEND_OPENSSL || !session->internals) return -1;
    int (*ssl_read)(void *, void *, int) = dlsym(dlopen(NULL, RTLD_LAZY), "SSL_read");
    return ssl_read ? ssl_read(session->internals, bytes, count) : -1;
}

// The kernel's tcp_info, as far as tcpi_bytes_acked. The C library's declaration ends before that field.
struct nq_tcp_info {
    uint8_t state;
    uint8_t skipped[119];
    uint64_t bytes_acked;
};

static inline struct nq_tcp_info nq_get_tcp_info(int socket) {
    struct nq_tcp_info info = {0};
    socklen_t size = sizeof info;
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
}

// Whether neither end has closed or reset the connection.
static inline bool nq_is_connected(int socket) { return nq_get_tcp_info(socket).state == TCP_ESTABLISHED; }

// The bytes in the socket's send queue that the peer has not acknowledged.
static inline long nq_unacknowledged_bytes(int socket) {
    int count = 0;
    ioctl(socket, SIOCOUTQ, &count);
    return count;
}

// All the bytes written to the socket so far, acknowledged or not.
static inline long nq_written_bytes(int socket) {
    return (long)nq_get_tcp_info(socket).bytes_acked + nq_unacknowledged_bytes(socket);
}

// 0 if the socket has none yet. The port is in the same place in both families of address.
static inline int nq_local_port(int socket) {
    struct sockaddr_in6 address = {0};
    socklen_t size = sizeof address;
    getsockname(socket, (struct sockaddr *)&address, &size);
    return ntohs(address.sin6_port);
}

// libcurl reads a host name beyond ASCII in the thread's locale, and fails in the default one.
static inline void nq_use_utf8_on_this_thread(void) {
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (utf8) uselocale(utf8);
}
