import NetQueueCore

/// The limits of one ``HTTPServer``, the check of a request's head against them, and the errors that result.
package struct ServerLimits: Sendable {
    /// A body with a `Content-Length` up to this is buffered whole before the handler is called.
    static let maxBufferedBody = 64 << 10
    /// How much of an unwanted body is read and dropped, so that its connection can be used again.
    static let maxDrainedBody = 1 << 20
    /// A response head up to this size is not checked against the pool, since an error response is no smaller.
    static let alwaysFittingHeadSize = 512

    /// Route prefixes, such as `/v1/send/`, that do not count against the limit on a target's length.
    let routePrefixes: [String]
    var body = Limits.requestBody
    var connections = Limits.connections
    /// The idle timeout, in whole seconds.
    var idle = Limits.idleConnection

    package init(routePrefixes: [String] = []) { self.routePrefixes = routePrefixes }

    /// Validates a request's head, and returns its body's length, or nil if it is chunked (RFC 9112, section 6.3).
    func bodyLength(of request: ServerRequest) throws(HTTPProblem) -> Int? {
        if request.target.utf8.count > Limits.target {
            let prefix = routePrefixes.first { request.target.utf8.starts(with: $0.utf8) } ?? ""
            if request.target.utf8.count - prefix.utf8.count > Limits.target {
                throw HTTPProblem(status: 414, detail: "the target is over the limit of \(Limits.target.asByteSize)")
            }
        }
        guard request.method.rawValue.isToken else { throw Self.malformed("the method is not a valid name") }
        var size = 0
        var length: Int?
        var isChunked = false
        for header in request.headers {
            size += header.name.rawValue.utf8.count + header.value.utf8.count + ": \r\n".utf8.count
            do { try header.validate() } catch { throw Self.malformed(error.description) }
            if header.name == .contentLength {
                guard let value = Int(digits: header.value.utf8), value == length ?? value else {
                    throw Self.malformed("Content-Length must be one number")
                }
                length = value
            } else if header.name == .transferEncoding {
                guard !isChunked, header.value.equalsIgnoringCase("chunked") else {
                    throw Self.malformed("the only Transfer-Encoding that is understood is a single \"chunked\"")
                }
                isChunked = true
            }
        }
        guard size <= Limits.headers else {
            throw HTTPProblem(status: 431, detail: "the headers are over the limit of \(Limits.headers.asByteSize)")
        }
        guard !isChunked || length == nil else {
            throw Self.malformed("a request cannot have both Content-Length and Transfer-Encoding")
        }
        guard length ?? 0 <= body else { throw bodyTooLarge }
        return isChunked ? nil : length ?? 0
    }

    static let targetNotUTF8 = malformed("the target has bytes that are not UTF-8; percent-encode them")

    static func responseHeadTooLarge(status: Int, room: Int) -> HTTPProblem {
        let limit = MicroHTTPDriver.poolSize.asByteSize
        return HTTPProblem(
            status: 502,
            detail: "the answer was \(status), but its headers are over the limit of \(limit) for "
                + "a request's and its response's together, which left \(room.asByteSize)")
    }

    var bodyTooLarge: HTTPProblem {
        HTTPProblem(status: 413, detail: "the body is over the limit of \(body.asByteSize)")
    }

    var tooManyConnections: HTTPProblem {
        HTTPProblem(status: 503, detail: "the limit of \(connections) open connections is reached; try again shortly")
    }

    var requestTimeout: HTTPProblem {
        HTTPProblem(
            status: 408, detail: "the request stalled for longer than the limit of \(idle.milliseconds / 1000)s")
    }

    private static func malformed(_ detail: String) -> HTTPProblem { HTTPProblem(status: 400, detail: detail) }
}
