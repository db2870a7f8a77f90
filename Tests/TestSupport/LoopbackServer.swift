import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem
import Synchronization

/// An HTTP/1.1 server on a free loopback port, which records what arrives and answers as a test scripts it.
///
///     let server = try LoopbackServer { request, connection in connection.respond(200, body: "hello") }
///     let response = try await transport.send(RawRequest(.get, server.url("/greeting")))
///
/// Each connection has a thread of its own, so a handler may block. One that sends nothing leaves its client waiting.
package final class LoopbackServer: Sendable {
    package typealias Handler = @Sendable (LoopbackRequest, LoopbackConnection) -> Void

    private final class Record: Sendable {
        let requests = Mutex<[LoopbackRequest]>([])
        let connections = Mutex<[LoopbackConnection]>([])
    }

    package let port: Int
    private let listener: LoopbackConnection
    private let record = Record()

    package init(_ handler: @escaping Handler = { $1.respond(200) }) throws {
        let descriptor = try systemCall("open a socket") {
            socket(AF_INET, Int32(SOCK_STREAM.rawValue | SOCK_CLOEXEC.rawValue), 0)
        }
        listener = LoopbackConnection(descriptor, number: 0)
        port = try Self.listenOnFreePort(descriptor)
        try startThread(named: "test-server") { [listener, record] in
            defer { listener.release() }
            for number in 1... {
                let accepted = accept(descriptor, nil, nil)
                guard accepted >= 0 else { break }
                let connection = LoopbackConnection(accepted, number: number)
                record.connections.withLock { $0.append(connection) }
                try? startThread(named: "test-server") {
                    defer { connection.release() }
                    while let request = connection.readRequest() {
                        record.requests.withLock { $0.append(request) }
                        handler(request, connection)
                    }
                }
            }
        }
    }

    deinit { stop() }

    /// The complete requests so far, in order of arrival.
    package var requests: [LoopbackRequest] { record.requests.withLock { $0 } }
    package var connectionCount: Int { record.connections.withLock { $0.count } }
    package var openConnectionCount: Int { record.connections.withLock { $0.count(where: \.isOpen) } }

    package func url(_ target: String = "/") -> RawURL {
        RawURL(origin: Origin(isSecure: false, host: "127.0.0.1", port: port), target: target)
    }

    /// Closes every connection, and refuses new ones.
    package func stop() {
        listener.close()
        for connection in record.connections.withLock({ $0 }) { connection.close() }
    }

    private static func listenOnFreePort(_ descriptor: Int32) throws -> Int {
        var address = sockaddr_in()
        address.sin_family = sa_family_t(AF_INET)
        address.sin_addr.s_addr = INADDR_LOOPBACK.bigEndian
        var size = socklen_t(MemoryLayout<sockaddr_in>.size)
        // The socket calls take every kind of address through one pointer type.
        try withUnsafeMutablePointer(to: &address) {
            try $0.withMemoryRebound(to: sockaddr.self, capacity: 1) { address in
                try systemCall("bind a socket") { bind(descriptor, address, size) }
                try systemCall("listen on a socket") { listen(descriptor, 1024) }
                try systemCall("read a socket's port") { getsockname(descriptor, address, &size) }
            }
        }
        return Int(UInt16(bigEndian: address.sin_port))
    }
}
