import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem
import TestSupport

@testable import NetQueueHTTPServer

/// An HTTP client that sends and receives exact bytes. Each Unicode scalar of its strings stands for one byte.
final class RawClient {
    struct Response {
        let status: Int
        let head: String
        let body: String
    }

    private var descriptor: Int32
    private var bytes: [UInt8] = []
    private(set) var hasEnded = false
    private(set) var wasReset = false

    init(_ address: ListenAddress) throws {
        descriptor = address.withSocketAddress { address, _ in
            socket(Int32(address.pointee.sa_family), SocketType.stream & ~O_NONBLOCK, 0)
        }
        try systemCall("connect") { address.withSocketAddress { connect(descriptor, $0, $1) } }
        _ = fcntl(descriptor, F_SETFL, O_NONBLOCK)
    }

    deinit { hangUp() }

    func hangUp() { close(exchange(&descriptor, with: -1)) }
    func stopSending() { shutdown(descriptor, Int32(SHUT_WR)) }

    /// Sends what fits without waiting, and returns how much that was.
    func sendWithoutBlocking(_ bytes: ArraySlice<UInt8>) throws -> Int {
        try Self.sendWithoutBlocking(bytes, to: descriptor)
    }

    private static func sendWithoutBlocking(_ bytes: ArraySlice<UInt8>, to descriptor: Int32) throws -> Int {
        let count = bytes.withUnsafeBytes { Glibc.send(descriptor, $0.baseAddress, $0.count, Int32(MSG_NOSIGNAL)) }
        guard count >= 0 || errno == EAGAIN else { throw SystemError("send") }
        return max(0, count)
    }

    func send(_ text: String) async throws { try await send(text.unicodeScalars.map { UInt8($0.value) }) }

    /// Sends from a thread of its own, as steadily as a real client, however busy the other tests keep the pool.
    func send(_ bytes: [UInt8]) async throws {
        try await BlockingExecutor(name: "raw-client").run { [descriptor] in
            var rest = bytes[...]
            while !rest.isEmpty {
                var query = pollfd(fd: descriptor, events: Int16(POLLOUT), revents: 0)
                guard poll(&query, 1, 60000) != 0 else { throw SystemError("send", code: ETIMEDOUT) }
                rest = rest.dropFirst(try Self.sendWithoutBlocking(rest, to: descriptor))
            }
        }
    }

    /// Takes what has arrived, up to and including `marker`.
    func read(through marker: String) async throws -> String {
        try await eventually(marker.quoted) { receive() || bytes.firstRange(of: marker.utf8) != nil }
        return take(bytes.firstRange(of: marker.utf8)?.upperBound ?? bytes.count)
    }

    func readHead() async throws -> String { try await read(through: "\r\n\r\n") }

    func readBytes(_ count: Int) async throws -> [UInt8] {
        try await eventually("\(count) bytes") { receive() || bytes.count >= count }
        return Array(exchange(&bytes, with: Array(bytes.dropFirst(count))).prefix(count))
    }

    func readToEnd() async throws -> String {
        try await eventually("the end of the connection") { receive() }
        return take(bytes.count)
    }

    /// Reads a reply that has a `Content-Length`.
    func readReply() async throws -> Response {
        let head = try await readHead()
        let length = head.fields(separatedBy: "\n").compactMap { Header(line: $0.utf8) }
            .first { $0.name == .contentLength }.flatMap { Int($0.value) }
        let body = String(decoding: try await readBytes(length ?? 0), as: UTF8.self)
        return Response(status: Int(head.dropFirst(9).prefix(3)) ?? 0, head: head, body: body)
    }

    func roundTrip(_ line: String, _ headers: String = "", body: String = "") async throws -> Response {
        try await send(Self.head(line, headers) + body)
        return try await readReply()
    }

    static func head(_ line: String, _ headers: String = "") -> String {
        "\(line) HTTP/1.1\r\nHost: here\r\n\(headers.isEmpty ? "" : headers + "\r\n")\r\n"
    }

    /// Returns whether the connection has ended.
    private func receive() -> Bool {
        var buffer = [UInt8](repeating: 0, count: 256 << 10)
        while !hasEnded {
            let count = recv(descriptor, &buffer, buffer.count, 0)
            if count < 0, errno == EAGAIN { break }
            hasEnded = count <= 0
            wasReset = count < 0
            bytes += buffer.prefix(max(0, count))
        }
        return hasEnded
    }

    private func take(_ count: Int) -> String {
        defer { bytes.removeFirst(count) }
        return String(String.UnicodeScalarView(bytes.prefix(count).map(Unicode.Scalar.init)))
    }
}
