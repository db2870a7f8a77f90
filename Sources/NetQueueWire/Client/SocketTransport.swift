import FoundationEssentials
import NetQueueCore
import Synchronization

/// HTTP/1.1 over a Unix socket for ``DaemonClient``, one connection a request. It throws ``DaemonUnreachable``,
/// and reports the progress of uploads only.
///
/// libcurl is not used, because loading it and its TLS libraries takes longer than the rest of `netqueue send`.
struct SocketTransport: Transport {
    let path: String

    func send(_ request: RawRequest) async throws -> RawResponse {
        try request.validate()
        let connection = try await SocketConnection(to: path, options: request.transfer)
        try await upload(request, on: connection)
        return try await ResponseReader(connection, answering: request.method).response()
    }

    /// Writes the request. It stops if the daemon stops reading, because the daemon's error is then ready to be read.
    private func upload(_ request: RawRequest, on connection: SocketConnection) async throws {
        var progress = TransferProgress()
        progress.totalToSend = request.body.length
        let isChunked = request.body.length == nil
        // The head goes with the first chunk, so that a small request is one write.
        var unsent = Self.head(of: request)
        for try await chunk in request.body where !chunk.isEmpty {
            progress.sent += chunk.count
            guard progress.sent <= request.body.length ?? .max else { break }
            unsent += isChunked ? Data("\(String(chunk.count, radix: 16))\r\n".utf8) + chunk + Data("\r\n".utf8) : chunk
            guard try await connection.write(unsent) else { return }
            unsent = Data()
            request.transfer.onProgress?(progress)
        }
        guard isChunked || progress.sent == request.body.length else {
            throw InputError("the body's length changed while it was being read")
        }
        _ = try await connection.write(isChunked ? unsent + Data("0\r\n\r\n".utf8) : unsent)
    }

    private static func head(of request: RawRequest) -> Data {
        var headers = request.headers
        headers.removeAll { [.host, .contentLength, .transferEncoding, .expect].contains($0.name) }
        if let length = request.body.length {
            if length > 0 { headers[.contentLength] = String(length) }
        } else {
            headers[.transferEncoding] = "chunked"
        }
        var head = Array("\(request.method) \(request.url.target) HTTP/1.1\r\nHost: netqueue\r\n".utf8)
        for header in headers {
            header.appendLine(to: &head)
            head += "\r\n".utf8
        }
        return Data(head + "\r\n".utf8)
    }
}

/// Reads a response's head, and then serves as its body.
private final class ResponseReader: BodyStream {
    private let connection: SocketConnection
    private let parser: Mutex<ResponseParser>

    init(_ connection: SocketConnection, answering method: HTTPMethod) {
        self.connection = connection
        parser = Mutex(ResponseParser(answering: method))
    }

    func response() async throws -> RawResponse {
        guard case .head(let status, let headers) = try await next() else { throw connection.failure(.notUnderstood) }
        let length = parser.withLock { $0.length }
        return RawResponse(status: status, headers: headers, body: RawBody(stream: self, length: length))
    }

    func read() async throws -> Data? {
        guard case .body(let data) = try await next() else { return nil }
        return data
    }

    private func next() async throws -> ResponseParser.Step {
        while true {
            switch parser.withLock({ $0.next() }) {
            case .malformed:
                throw connection.failure(.notUnderstood)
            case .needsMore:
                guard let data = try await connection.read() else {
                    if parser.withLock({ $0.endsAtClose }) { return .end }
                    throw connection.failure(.connectionLost)
                }
                parser.withLock { $0.add(data) }
            case let step:
                return step
            }
        }
    }
}

/// Reads one HTTP/1.1 response (RFC 9112) from bytes that arrive in pieces.
struct ResponseParser {
    enum Step: Equatable {
        case head(status: Int, headers: Headers)
        case body(Data)
        case end
        case needsMore
        case malformed
    }

    private enum State {
        case statusLine
        case headers(status: Int, Headers)
        case counted(remaining: Int)
        case chunkSize
        case chunk(remaining: Int)
        case chunkEnd
        case untilClose
        case done
    }

    /// Far above any head that the daemon sends. It bounds memory if some other program answers on the socket.
    private static let longestHead = 1 << 20

    private let expectsBody: Bool
    private var state = State.statusLine
    private var buffer = Data()
    private var headSize = 0

    /// The length of the body, once the head has declared one.
    private(set) var length: Int?

    init(answering method: HTTPMethod) { expectsBody = method != .head }

    /// Whether the connection may close here without cutting the response short.
    var endsAtClose: Bool {
        if case .untilClose = state { true } else { false }
    }

    mutating func add(_ data: Data) { buffer = buffer.isEmpty ? data : Data(buffer) + data }

    mutating func next() -> Step {
        while true {
            switch state {
            case .done, .counted(remaining: 0):
                return .end
            case .chunk(remaining: 0):
                state = .chunkEnd
            case .counted(let remaining):
                return take(upTo: remaining) { .counted(remaining: remaining - $0) }
            case .chunk(let remaining):
                return take(upTo: remaining) { .chunk(remaining: remaining - $0) }
            case .untilClose:
                return take(upTo: .max) { _ in .untilClose }
            case .statusLine, .headers, .chunkSize, .chunkEnd:
                guard let end = buffer.firstIndex(of: UInt8(ascii: "\n")) else {
                    return buffer.count > Self.longestHead ? .malformed : .needsMore
                }
                let line = [UInt8](buffer[..<end])
                buffer = buffer[end...].dropFirst()
                if let step = read(line: line.trimmed) { return step }
            }
        }
    }

    private mutating func take(upTo limit: Int, then nextState: (Int) -> State) -> Step {
        if buffer.isEmpty { return .needsMore }
        let data = Data(buffer.prefix(min(limit, buffer.count)))
        buffer = buffer.dropFirst(data.count)
        state = nextState(data.count)
        return .body(data)
    }

    private mutating func read(line: ArraySlice<UInt8>) -> Step? {
        switch state {
        case .statusLine:
            guard line.starts(with: "HTTP/1.".utf8), let status = Int(digits: line.dropFirst(9).prefix(3)) else {
                return .malformed
            }
            state = .headers(status: status, Headers())
        case .headers(let status, let headers) where line.isEmpty:
            if status >= 200 { return beginBody(status: status, headers: headers) }
            state = .statusLine
        case .headers(let status, var headers):
            headSize += line.count
            guard let header = Header(line: line), headSize <= Self.longestHead else { return .malformed }
            headers.append(header)
            state = .headers(status: status, headers)
        case .chunkSize:
            let digits = String(decoding: line.prefix { $0.hexValue != nil }, as: UTF8.self)
            guard let size = Int(digits, radix: 16) else { return .malformed }
            state = size == 0 ? .done : .chunk(remaining: size)
        default:
            guard line.isEmpty else { return .malformed }
            state = .chunkSize
        }
        return nil
    }

    /// RFC 9112, section 6.3.
    private mutating func beginBody(status: Int, headers: Headers) -> Step {
        if !expectsBody || status == 204 || status == 304 {
            state = .done
            length = 0
        } else if headers.contains(.transferEncoding) {
            state = .chunkSize
        } else if let declared = headers[.contentLength] {
            guard let count = Int(digits: declared.utf8) else { return .malformed }
            state = .counted(remaining: count)
            length = count
        } else {
            state = .untilClose
        }
        return .head(status: status, headers: headers)
    }
}
