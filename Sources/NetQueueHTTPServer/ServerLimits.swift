import NetQueueCore

/// What a server refuses, and the refusals themselves.
package struct ServerLimits: Sendable {
    /// How a request's body is delimited (RFC 9112, section 6.3).
    enum Framing: Equatable {
        case length(Int)
        case chunked
    }

    /// A body of declared length up to this arrives whole before its handler is called.
    static let bodyInMemory = 64 << 10

    /// A reply's head of this size is not measured against the room that is left, since a refusal is no smaller.
    static let headThatAlwaysFits = 512

    /// Beginnings of a target that belong to the server's own routes, and do not count against its limit.
    let routePrefixes: [String]
    let body: Int
    let connections: Int
    /// Counted in whole seconds.
    let idle: Duration
    /// How much of an unwanted body is read and dropped, so that its connection can be used again.
    let drain = 1 << 20

    package init(
        routePrefixes: [String] = [], body: Int = Limits.requestBody, connections: Int = Limits.connections,
        idle: Duration = Limits.idleConnection
    ) {
        self.routePrefixes = routePrefixes
        self.body = body
        self.connections = connections
        self.idle = idle
    }

    /// Judges a request by its head alone.
    func framing(of request: ServerRequest) throws(HTTPProblem) -> Framing {
        try check(target: request.target)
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
        guard size <= Limits.headers else { throw Self.headersTooLarge }
        guard !isChunked || length == nil else {
            throw Self.malformed("a request cannot have both Content-Length and Transfer-Encoding")
        }
        guard length ?? 0 <= body else { throw bodyTooLarge }
        return isChunked ? .chunked : .length(length ?? 0)
    }

    private func check(target: String) throws(HTTPProblem) {
        guard target.utf8.count > Limits.target else { return }
        let prefix = routePrefixes.first { target.utf8.starts(with: $0.utf8) } ?? ""
        if target.utf8.count - prefix.utf8.count > Limits.target { throw Self.targetTooLong }
    }

    static let targetTooLong = HTTPProblem(
        status: 414, detail: "the target is over the limit of \(Limits.target.asByteSize)")
    static let headersTooLarge = HTTPProblem(
        status: 431, detail: "the headers are over the limit of \(Limits.headers.asByteSize)")
    static let targetNotText = malformed("the target has bytes that are not UTF-8; percent-encode them")

    static func replyHeadTooLarge(status: Int, room: Int) -> HTTPProblem {
        HTTPProblem(
            status: 502,
            detail:
                "the answer was \(status), but its headers are over the limit of \(MicroHTTPDriver.poolSize.asByteSize) for "
                + "a request's and its response's together, which left \(room.asByteSize)")
    }

    var bodyTooLarge: HTTPProblem {
        HTTPProblem(status: 413, detail: "the body is over the limit of \(body.asByteSize)")
    }

    var tooManyConnections: HTTPProblem {
        HTTPProblem(status: 503, detail: "the limit of \(connections) open connections is reached; try again shortly")
    }

    var tooSlow: HTTPProblem {
        HTTPProblem(
            status: 408, detail: "the request stalled for longer than the limit of \(idle.milliseconds / 1000)s")
    }

    private static func malformed(_ detail: String) -> HTTPProblem { HTTPProblem(status: 400, detail: detail) }
}
