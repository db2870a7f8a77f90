import NetQueueCore
import NetQueueSystem

/// The network, through libcurl: HTTP/1.1, HTTP/2 over TLS, proxies and client certificates.
///
///     let response = try await CurlTransport().send(RawRequest(.get, RawURL("https://shop.example/products")))
///
/// Every instance shares one thread and one pool of connections, so making one costs nothing.
public struct CurlTransport: Transport {
    /// Makes a transport.
    public init() {}

    /// Sends one request and returns once the response's headers have arrived.
    public func send(_ request: RawRequest) async throws -> RawResponse {
        try Task.checkCancellation()
        let transfer = try Transfer(request)
        return try await transfer.wait { transfer.start(resuming: $0) }
    }

    /// Drops cached DNS answers and idle connections, which a change of network makes useless.
    ///
    /// Transfers under way carry on.
    package static func networkDidChange() {
        // Without a loop nothing was ever sent, so there is nothing to drop.
        try? EventLoop.shared().execute { ConnectionPool.retireCurrent() }
    }
}
