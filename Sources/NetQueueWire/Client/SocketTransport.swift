import FoundationEssentials
import NetQueueCore
import Synchronization

/// HTTP/1.1 over a Unix socket, one connection a request. It throws ``DaemonUnreachable``.
///
/// Loading libcurl and its TLS libraries would take longer than all the rest of `netqueue send`.
package struct SocketTransport: Transport {
    package let path: String

    package init(path: String) { self.path = path }

    package func send(_ request: RawRequest) async throws -> RawResponse {
        try request.validate()
        let connection = try await SocketConnection(to: path, options: request.transfer)
        let progress = try await upload(request, on: connection)
        return try await ResponseReader(connection, answering: request, after: progress).response()
    }

    /// Stops early if the daemon does, since its reason is then waiting to be read.
    private func upload(_ request: RawRequest, on connection: SocketConnection) async throws -> TransferProgress {
        var progress = TransferProgress()
        progress.totalToSend = request.body.length
        let isChunked = request.body.length == nil
        // The head goes with the first chunk, so that a small request is one write.
        var unsent = Self.head(of: request)
        for try await chunk in request.body where !chunk.isEmpty {
            progress.sent += chunk.count
            guard progress.sent <= request.body.length ?? .max else { break }
            unsent += isChunked ? Data("\(String(chunk.count, radix: 16))\r\n".utf8) + chunk + Data("\r\n".utf8) : chunk
            guard try await connection.write(unsent) else { return progress }
            unsent = Data()
            request.transfer.onProgress?(progress)
        }
        guard isChunked || progress.sent == request.body.length else {
            throw InputError("the body's length changed while it was being read")
        }
        _ = try await connection.write(isChunked ? unsent + Data("0\r\n\r\n".utf8) : unsent)
        return progress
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
    private let progress: Mutex<TransferProgress>
    private let onProgress: (@Sendable (TransferProgress) -> Void)?

    init(_ connection: SocketConnection, answering request: RawRequest, after progress: TransferProgress) {
        self.connection = connection
        self.progress = Mutex(progress)
        parser = Mutex(ResponseParser(answering: request.method))
        onProgress = request.transfer.onProgress
    }

    func response() async throws -> RawResponse {
        guard case .head(let status, let headers) = try await next() else { throw connection.failure(.notUnderstood) }
        let length = parser.withLock { $0.length }
        progress.withLock { $0.totalToReceive = length }
        return RawResponse(status: status, headers: headers, body: RawBody(stream: self, length: length))
    }

    func read() async throws -> Data? {
        guard case .body(let data) = try await next() else { return nil }
        let soFar = progress.withLock { progress in
            progress.received += data.count
            return progress
        }
        onProgress?(soFar)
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
