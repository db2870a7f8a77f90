import FoundationEssentials
import NetQueueCore
import Synchronization

/// The server stopped sending a response's body. The connection to the daemon is intact.
package struct ResponseInterrupted: Error {
    package let cause: String
}

/// Frames the reply to `/v1/fetch`, so that the daemon can tell the client why a body ends early.
///
/// Plain HTTP can only close the connection, which looks like a daemon that died. So a client that sends `TE:
/// netqueue-frames` gets a streamed body as frames: a byte for the kind, a 32-bit big-endian length, and that many
/// bytes. `TE` is hop-by-hop, so a daemon that does not know the coding drops it and answers as usual.
package enum FetchFraming {
    fileprivate enum Kind: UInt8 {
        case data
        /// The last frame, which holds the cause as text.
        case failure
    }

    static let requestHeader = Header("TE", "netqueue-frames")
    /// Marks a framed reply. Its value is the length of the body, or `unknown`.
    private static let responseHeader: Header.Name = "Netqueue-Framed"

    /// The daemon's side: frames a streamed body, if the request's headers ask for that.
    package static func encode(_ response: RawResponse, answering method: HTTPMethod, _ headers: Headers) -> RawResponse
    {
        var response = response
        response.headers[responseHeader] = nil
        let hasBody = method != .head && response.status != 204 && response.status != 304
        guard hasBody, response.body.data == nil, headers.values(of: requestHeader.name).contains(requestHeader.value)
        else {
            return response
        }
        response.headers[responseHeader] = response.body.length.map(String.init) ?? "unknown"
        response.body = RawBody(stream: FrameWriter(response.body))
        return response
    }

    /// The client's side: the response as it was before framing. Its body throws ``ResponseInterrupted``.
    static func decode(_ response: RawResponse, malformed: DaemonUnreachable) -> RawResponse {
        var response = response
        guard let declared = exchange(&response.headers[responseHeader], with: nil) else { return response }
        let length = Int(digits: declared.utf8)
        if let length {
            response.headers[.transferEncoding] = nil
            response.headers[.contentLength] = String(length)
        }
        response.body = RawBody(stream: FrameReader(response.body, malformed: malformed), length: length)
        return response
    }
}

private final class FrameWriter: BodyStream {
    /// Nil once the failure has been written.
    private let source: Mutex<RawBody.AsyncIterator?>

    init(_ body: RawBody) { source = Mutex(body.makeAsyncIterator()) }

    func read() async throws -> Data? {
        guard var chunks = source.withLock({ $0.take() }) else { return nil }
        do {
            guard let chunk = try await chunks.next() else { return nil }
            source.withLock { [chunks] in $0 = chunks }
            return Self.frame(.data, chunk)
        } catch  where !(error is CancellationError) {
            return Self.frame(.failure, Data(((error as? RequestError)?.message ?? "\(error)").utf8))
        }
    }

    private static func frame(_ kind: FetchFraming.Kind, _ content: Data) -> Data {
        Data([kind.rawValue] + [24, 16, 8, 0].map { UInt8(truncatingIfNeeded: content.count >> $0) }) + content
    }
}

private final class FrameReader: BodyStream {
    private static let headSize = 5

    private let source: Mutex<RawBody.AsyncIterator>
    private let buffer = Mutex(Data())
    private let malformed: DaemonUnreachable

    init(_ body: RawBody, malformed: DaemonUnreachable) {
        source = Mutex(body.makeAsyncIterator())
        self.malformed = malformed
    }

    func read() async throws -> Data? {
        while true {
            if let content = try buffer.withLock({ try takeFrame(from: &$0) }) { return content }
            var chunks = source.withLock { $0 }
            guard let chunk = try await chunks.next() else { break }
            source.withLock { [chunks] in $0 = chunks }
            buffer.withLock { $0.append(chunk) }
        }
        guard buffer.withLock({ $0.isEmpty }) else { throw malformed }
        return nil
    }

    /// The content of the first frame, once all of it is there.
    private func takeFrame(from buffer: inout Data) throws -> Data? {
        guard buffer.count >= Self.headSize else { return nil }
        let end = Self.headSize + buffer.prefix(Self.headSize).dropFirst().reduce(0) { $0 << 8 | Int($1) }
        guard let kind = buffer.first.flatMap(FetchFraming.Kind.init) else { throw malformed }
        guard buffer.count >= end else { return nil }
        let content = buffer.prefix(end).dropFirst(Self.headSize)
        if kind == .failure { throw ResponseInterrupted(cause: String(decoding: content, as: UTF8.self)) }
        // A copy, since a slice would keep all the bytes before it alive.
        buffer = buffer.dropFirst(end).withUnsafeBytes { Data($0) }
        return content
    }
}

extension Header.Name {
    /// On the reply to a fetch: says that an answer rule calls the response a failure, and which.
    package static let netqueueFailure: Self = "Netqueue-Failure"
}
