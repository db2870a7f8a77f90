internal import CCurl
import Glibc
import NetQueueCore

/// The libcurl options that are set once on an ``EasyHandle``. It is reused only for requests with equal settings.
struct ConnectionSettings: Equatable {
    /// libcurl's default of a minute is too long to keep a captive portal's answers, or a moved server's address.
    static let dnsCacheSeconds = 10
    private static let environmentNamesProxy = ["http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]
        .contains { (name: String) in getenv(name) != nil }

    /// Nil leaves the choice to the environment, and an empty string means none.
    let proxy: String?
    let connectTimeout: Duration
    private let caFile: String?
    private let clientCertificate: String?
    private let clientKey: String?
    private let isSingleUse: Bool
    private let expectsLargeResponse: Bool
    let reportsProgress: Bool
    var forcesHTTP1: Bool

    init(_ options: TransferOptions) {
        // A proxy would choose the address itself, where it cannot be checked.
        proxy = options.publicOnly ? "" : options.proxy ?? (Self.environmentNamesProxy ? nil : "")
        connectTimeout = options.connectTimeout
        caFile = options.caFile
        clientCertificate = options.clientCertificate
        clientKey = options.clientKey
        isSingleUse = options.usesFreshConnection || options.connectsOnly
        expectsLargeResponse = options.expectsLargeResponse
        reportsProgress = options.onProgress != nil
        forcesHTTP1 = options.forcesHTTP1
    }

    var isDirect: Bool { proxy?.isEmpty == true }

    /// Sets the options that a DNS lookup needs too, including the proxy, which decides which name is looked up.
    func applyRoute(to easy: UnsafeMutableRawPointer) {
        nq_set_long(easy, CURLOPT_NOSIGNAL, 1)
        nq_set_string(easy, CURLOPT_PROTOCOLS_STR, "http,https")
        // Without this, ending a transfer waits for its DNS lookup, and so does every other transfer.
        nq_set_long(easy, CURLOPT_QUICK_EXIT, 1)
        nq_set_long(easy, CURLOPT_DNS_CACHE_TIMEOUT, Self.dnsCacheSeconds)
        if let proxy {
            nq_set_string(easy, CURLOPT_PROXY, proxy)
            nq_set_string(easy, CURLOPT_NOPROXY, "")
        }
    }

    func apply(to easy: UnsafeMutableRawPointer) {
        applyRoute(to: easy)
        nq_set_long(easy, CURLOPT_HTTP_VERSION, Int(forcesHTTP1 ? CURL_HTTP_VERSION_1_1 : CURL_HTTP_VERSION_2TLS))
        nq_set_long(easy, CURLOPT_PATH_AS_IS, 1)
        nq_set_long(easy, CURLOPT_HTTP_CONTENT_DECODING, 0)
        nq_set_long(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1)
        nq_set_long(easy, CURLOPT_TCP_KEEPALIVE, 1)
        nq_set_long(easy, CURLOPT_NOPROGRESS, reportsProgress ? 0 : 1)
        nq_set_long(easy, CURLOPT_FRESH_CONNECT, isSingleUse ? 1 : 0)
        nq_set_long(easy, CURLOPT_FORBID_REUSE, isSingleUse ? 1 : 0)
        // By default, each 16 KiB takes a turn of the event loop.
        if expectsLargeResponse { nq_set_long(easy, CURLOPT_BUFFERSIZE, 128 << 10) }
        // A transfer keeps its own deadline. libcurl needs this to share the time among a host's addresses.
        nq_set_long(easy, CURLOPT_CONNECTTIMEOUT_MS, min(max(connectTimeout.milliseconds, 1), Int(Int32.max)))
        applyTLS(to: easy)
    }

    private func applyTLS(to easy: UnsafeMutableRawPointer) {
        if let caFile {
            // Trust only this file. The CA folder, the cached store and the native store would each add authorities.
            nq_set_long(easy, CURLOPT_SSL_OPTIONS, 0)
            nq_set_string(easy, CURLOPT_CAINFO, caFile)
            nq_set_string(easy, CURLOPT_CAPATH, nil)
            nq_set_long(easy, CURLOPT_CA_CACHE_TIMEOUT, 0)
        } else if let bundle = nq_get_string(easy, CURLINFO_CAINFO), access(bundle, R_OK) == 0 {
            // Parsing the system's CA bundle blocks the loop, and libcurl caches it only if no CA folder is set.
            nq_set_string(easy, CURLOPT_CAPATH, nil)
            nq_set_long(easy, CURLOPT_CA_CACHE_TIMEOUT, 300)
        }
        if let clientCertificate { nq_set_string(easy, CURLOPT_SSLCERT, clientCertificate) }
        if let clientKey { nq_set_string(easy, CURLOPT_SSLKEY, clientKey) }
        // Otherwise OpenSSL would ask the terminal for an encrypted key's password.
        nq_set_string(easy, CURLOPT_KEYPASSWD, "")
    }
}

/// Where a proxy is, without the user and password that its URL may hold.
struct ProxyAddress: CustomStringConvertible {
    /// Nil if the URL is not valid.
    let origin: Origin?
    /// False for SOCKS, which passes bytes on without reading them.
    let speaksHTTP: Bool

    /// Reads a URL as libcurl does, where the scheme is optional and the default port is 1080. Nil for no proxy.
    init?(_ url: String?) {
        guard let url, !url.isEmpty else { return nil }
        let parts = url.cut(at: ":").flatMap { $0.after.hasPrefix("//") ? $0 : nil }
        let scheme = parts?.before.lowercased() ?? "http"
        let rest = parts.map { String($0.after.dropFirst(2)) } ?? url
        // A password may hold any character, so everything up to the last "@" goes.
        let authority = rest.fields(separatedBy: "@").last?.fields(separatedBy: "/").first ?? ""
        let hasPort = authority.fields(separatedBy: "]").last?.contains(":") == true
        origin = try? Origin("http://" + authority + (hasPort ? "" : scheme == "https" ? ":443" : ":1080"))
        speaksHTTP = !scheme.hasPrefix("socks")
    }

    var description: String { origin.map { "the proxy \($0.host):\($0.port)" } ?? "the proxy" }
}
