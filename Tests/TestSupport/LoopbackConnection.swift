import FoundationEssentials
import Glibc
import NetQueueCore
import Synchronization

/// A request as a ``LoopbackServer`` received it.
package struct LoopbackRequest: Sendable {
    /// The request line and the header lines, exactly as they arrived.
    package var lines: [String]
    /// The body, without any chunk framing.
    package var body = Data()
    /// Which of the server's connections it came on, counting from 1.
    package var connection: Int

    package var method: String { lines.first?.cut(at: " ")?.before ?? "" }
    package var target: String { lines.first?.fields(separatedBy: " ").dropFirst().first ?? "" }
    package var headers: Headers { Headers(lines.dropFirst().compactMap { Header(line: $0.utf8) }) }
    package var text: String { String(decoding: body, as: UTF8.self) }
}

/// The server's end of one connection to a ``LoopbackServer``. Every call blocks.
package final class LoopbackConnection: Sendable {
    private let descriptor: Int32
    private let number: Int
    private let isReleased = Mutex(false)
    private let unread = Mutex(Data())

    init(_ descriptor: Int32, number: Int) {
        self.descriptor = descriptor
        self.number = number
    }

    var isOpen: Bool { !isReleased.withLock { $0 } }

    /// Sends a whole response.
    package func respond(_ status: Int, headers: Headers = Headers(), body: String = "") {
        respond(status, headers: headers, data: Data(body.utf8))
    }

    package func respond(_ status: Int, headers: Headers = Headers(), data: Data) {
        let lines = headers.map { "\($0.name): \($0.value)\r\n" }.joined()
        write(Data("HTTP/1.1 \(status) Status\r\n\(lines)Content-Length: \(data.count)\r\n\r\n".utf8) + data)
    }

    /// Sends raw bytes, and returns whether the client was still there.
    @discardableResult
    package func write(_ text: String) -> Bool { write(Data(text.utf8)) }

    @discardableResult
    package func write(_ data: Data) -> Bool {
        isOpen && data.withUnsafeBytes { send(descriptor, $0.baseAddress, $0.count, Int32(MSG_NOSIGNAL)) } == data.count
    }

    /// Hangs up.
    package func close() {
        isReleased.withLock { if !$0 { shutdown(descriptor, Int32(SHUT_RDWR)) } }
    }

    /// Gives the descriptor back. Only the thread that reads from it may do so.
    func release() {
        isReleased.withLock { isReleased in
            isReleased = true
            Glibc.close(descriptor)
        }
    }

    /// The next request, or nil if the connection ends before one is complete.
    func readRequest() -> LoopbackRequest? {
        var request = LoopbackRequest(lines: [], connection: number)
        while true {
            guard let line = readLine() else { return nil }
            if line.isEmpty { break }
            request.lines.append(line)
        }
        let length = request.headers[.contentLength].flatMap { Int($0) } ?? 0
        guard let body = request.headers.contains(.transferEncoding) ? readChunks() : read(length) else { return nil }
        request.body = body
        return request
    }

    private func readChunks() -> Data? {
        var body = Data()
        while let size = readLine().flatMap({ Int($0, radix: 16) }), let chunk = read(size), readLine() != nil {
            if size == 0 { return body }
            body.append(chunk)
        }
        return nil
    }

    private func readLine() -> String? {
        take { unread in unread.firstIndex(of: UInt8(ascii: "\n")).map { $0 + 1 - unread.startIndex } }
            .map { String(decoding: $0.dropLast(2), as: UTF8.self) }
    }

    private func read(_ count: Int) -> Data? { take { $0.count >= count ? count : nil } }

    /// Receives until `measure` can say how many bytes to take.
    private func take(_ measure: (Data) -> Int?) -> Data? {
        unread.withLock { unread in
            while true {
                if let count = measure(unread) {
                    defer { unread = Data(unread.dropFirst(count)) }
                    return Data(unread.prefix(count))
                }
                var buffer = [UInt8](repeating: 0, count: 64 << 10)
                let count = recv(descriptor, &buffer, buffer.count, 0)
                guard count > 0 else { return nil }
                unread.append(buffer, count: count)
            }
        }
    }
}
