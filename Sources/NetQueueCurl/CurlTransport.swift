internal import CCurl
import NetQueueCore
import NetQueueSystem

/// The network, through libcurl: HTTP/1.1, HTTP/2 over TLS, proxies and client certificates.
///
///     let response = try await CurlTransport().send(RawRequest(.get, RawURL("https://shop.example/products")))
///
/// Every instance shares one thread and one pool of connections, so making one costs nothing.
public struct CurlTransport: Transport {
    private let link: NetworkLink?

    /// Makes a transport.
    public init() { link = nil }

    /// Makes a transport whose transfers are counted, paced and stopped by a link.
    package init(link: NetworkLink) { self.link = link }

    /// Sends one request and returns once the response's headers have arrived.
    public func send(_ request: RawRequest) async throws -> RawResponse {
        try Task.checkCancellation()
        let transfer = try CurlTransfer(request, on: link)
        return try await transfer.wait { transfer.start(resuming: $0) }
    }

    /// Drops cached DNS answers and idle connections, which a change of network makes useless.
    ///
    /// Transfers under way carry on.
    package static func networkDidChange() {
        // Without a loop nothing was ever sent, so there is nothing to drop.
        guard let loop = try? EventLoop.shared() else { return }
        loop.execute { ConnectionPool.retireCurrent(on: loop) }
    }
}

/// The features and quirks of the libcurl that is loaded, which may be newer than the headers used in the build.
enum CurlLibrary {
    /// As in `LIBCURL_VERSION_NUM`: 0x075801 is 7.88.1.
    static let version = curl_version_info(CURLVERSION_FIRST).pointee.version_num
    /// Whether it can turn a host name beyond ASCII into its IDNA form.
    static let supportsIDN = curl_version_info(CURLVERSION_FIRST).pointee.features & CURL_VERSION_IDN != 0

    /// Whether it checks every idle connection for a hang-up before reusing it. 8.23 trusts one that it saw lately.
    static var checksEveryReusedConnection: Bool { version < 0x081100 }
    /// Whether only `REFUSED_STREAM` makes it retry on an open connection without reporting an error. Early releases
    /// of version 8 do so after other resets too.
    static var isSilentRetryARefusal: Bool { !(0x080000..<0x080500).contains(version) }
}
