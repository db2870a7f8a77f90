import FoundationEssentials

extension Client {
    /// Sends a request, and returns once the response's head has arrived. Its body is read as the caller asks for it.
    ///
    ///     for try await line in try await client.stream(Request<Void>("log")).lines { print(line) }
    ///
    /// A status that the request does not expect is thrown. The endpoint's parser and ``Validate`` parts are not run,
    /// since they need the whole body. The body can be read once, and dropping it ends the transfer.
    public func stream(_ endpoint: some Endpoint) async throws -> Response<RawBody> {
        let prepared = try PreparedRequest(endpoint, over: settings)
        return try await stream(prepared.raw(), settings: prepared.settings)
    }

    func stream(_ request: RawRequest, settings: RequestSettings) async throws -> Response<RawBody> {
        var streamed = request
        streamed.isStreamed = true
        return try await tracedWithinDeadline(request, settings: settings) { [streamed] settings in
            var response = try await settings.pipeline.makeExecutor(streaming: true).send(streamed)
            guard settings.checks.expects(response.status) else {
                let whole = try await response.collect(upTo: settings.pipeline.bodyLimit, answering: request)
                throw settings.checks.refusal(of: whole, coding: settings.coding)
            }
            // Only the value holds the body, so that a trace which is kept does not keep the transfer open.
            let source = exchange(&response.body, with: .empty)
            let stream = ResponseStream(source, answering: request, lineLimit: settings.pipeline.bodyLimit)
            let body = RawBody(stream: stream, length: source.length)
            return Response(value: body, url: response.redirectedTo ?? request.url, raw: response)
        }
    }
}

extension Response: AsyncSequence where Value == RawBody {
    /// Starts reading the body in chunks.
    public func makeAsyncIterator() -> RawBody.AsyncIterator { value.makeAsyncIterator() }

    /// The body's lines, as UTF-8 and without their ends, which may be LF, CR LF or CR.
    ///
    /// A line over the ``ResponseLimit`` is an error. So is a body that breaks off, whose last piece is not given.
    public var lines: LiveSequence<String> { LiveSequence { [value] in LineSource(value) } }
}

/// A streamed body, whose errors name their request as those of `send` do.
private actor ResponseStream: BodyStream {
    private var chunks: RawBody.AsyncIterator
    private let request: RawRequest
    let lineLimit: Int

    init(_ body: RawBody, answering request: RawRequest, lineLimit: Int) {
        chunks = body.makeAsyncIterator()
        self.request = request
        self.lineLimit = lineLimit
    }

    func read() async throws -> Data? {
        var rest = chunks
        defer { chunks = rest }
        do {
            try Task.checkCancellation()
            return try await rest.next()
        } catch {
            throw RequestError.addingContext(error, request: request)
        }
    }
}

private actor LineSource: SequenceSource {
    private var chunks: RawBody.AsyncIterator?
    private var splitter: LineSplitter

    init(_ body: RawBody) {
        chunks = body.makeAsyncIterator()
        let stream: ResponseStream? =
            if case .stream(let stream) = body.content { stream as? ResponseStream } else { nil }
        splitter = LineSplitter(limit: stream?.lineLimit ?? Limits.responseInMemory)
    }

    func next() async throws -> String? {
        try Task.checkCancellation()
        while var rest = chunks {
            // After an error nothing more is read.
            chunks = nil
            if let line = try splitter.nextLine() {
                chunks = rest
                return String(decoding: line, as: UTF8.self)
            }
            guard let chunk = try await rest.next() else {
                return splitter.unfinishedLine.map { String(decoding: $0, as: UTF8.self) }
            }
            splitter.append(chunk)
            chunks = rest
        }
        return nil
    }
}

/// Cuts bytes into lines as they arrive, and drops a byte order mark before the first. It looks at each byte once.
struct LineSplitter {
    private static let byteOrderMark: [UInt8] = [0xEF, 0xBB, 0xBF]
    private static let lineFeed = UInt8(ascii: "\n")
    private static let carriageReturn = UInt8(ascii: "\r")

    private let limit: Int
    private var unread: ArraySlice<UInt8> = []
    private var line: [UInt8] = []
    private var isFirstLine = true
    /// A CR ends its line at once, so an LF that follows it, perhaps in the next chunk, must be skipped.
    private var followsCarriageReturn = false

    init(limit: Int) { self.limit = limit }

    /// What has come after the last line's end, if anything.
    var unfinishedLine: [UInt8]? { line.isEmpty ? nil : withoutMark(line) }

    /// Adds bytes, once ``nextLine()`` has returned nil.
    mutating func append(_ chunk: Data) { unread = Array(chunk)[...] }

    /// The next whole line, or nil if more bytes are needed.
    mutating func nextLine() throws(RequestError) -> [UInt8]? {
        if unread.isEmpty { return nil }
        if exchange(&followsCarriageReturn, with: false), unread.first == Self.lineFeed { unread.removeFirst() }
        let end = unread.firstIndex { $0 == Self.lineFeed || $0 == Self.carriageReturn }
        let piece = unread[..<(end ?? unread.endIndex)]
        guard piece.count <= limit - line.count else {
            throw RequestError(.tooLarge, "a line is over the limit of \(limit.asByteSize)", mayHaveBeenSent: true)
        }
        line += piece
        unread = unread[piece.endIndex...]
        guard let ending = unread.popFirst() else { return nil }
        followsCarriageReturn = ending == Self.carriageReturn
        defer { isFirstLine = false }
        return withoutMark(exchange(&line, with: []))
    }

    private func withoutMark(_ line: [UInt8]) -> [UInt8] {
        isFirstLine && line.starts(with: Self.byteOrderMark) ? Array(line.dropFirst(Self.byteOrderMark.count)) : line
    }
}
