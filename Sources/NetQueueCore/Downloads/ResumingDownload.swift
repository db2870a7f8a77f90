import FoundationEssentials
import NetQueueSystem

/// A GET whose body carries on after a break, by asking for the rest of the same version. `netqueue fetch` and
/// `Client.download` use it, while their caller waits.
///
///     let download = ResumingDownload(…)
///     try await ResumingDownload.run(download, from: nil) { answer in /* write answer.response.body */ }
///
/// It gives up, with the last error, after three tries in a row without lasting progress.
package actor ResumingDownload {
    /// Bytes that the caller has, of one version of the file.
    package struct Position: Sendable {
        package var version: ResumePoint
        var place: Digest
        package var offset: Int
    }

    /// A response as its caller should see it. One that continues the caller's bytes has the head of the whole file.
    package struct Answer: Sendable {
        package var response: RawResponse
        /// How many bytes of the file come before the body.
        package var offset: Int
        /// Set if a later download could continue these bytes.
        package var version: ResumePoint?

        package init(_ response: RawResponse, offset: Int = 0, version: ResumePoint? = nil) {
            self.response = response
            self.offset = offset
            self.version = version
        }
    }

    /// Sends the request, with the given headers added.
    package typealias Send = @Sendable (Headers) async throws -> RawResponse

    /// Thrown through the caller, from a body that another one replaces.
    private struct Replaced: Error {
        let answer: Answer
    }

    private struct Body: BodyStream {
        let download: ResumingDownload

        func read() async throws -> Data? { try await download.read() }
    }

    private static let maxFruitlessTries = 3

    private let send: Send
    private let isInterruption: @Sendable (any Error) -> Bool
    private let canStartAgain: @Sendable (_ bytesRead: Int) -> Bool
    private let time: any TimeSource

    private var source = RawBody.empty.makeAsyncIterator()
    private var version: ResumePoint?
    /// The ``RawResponse/place`` of `version`.
    private var place: Digest?
    private var offset = 0
    /// The bytes at the start of `source` that the caller has already.
    private var overlap = 0
    /// The offset at which the current try began.
    private var tryStart = 0
    private var fruitlessTries = 0
    /// How many tries began at the first byte. Their progress was not lasting if another such try followed.
    private var starts = 0
    private var asksForPlainBody = false

    /// `isInterruption` tells a broken link from other errors. `canStartAgain` is false for output that cannot be
    /// taken back, such as a pipe's.
    package init(
        time: any TimeSource = SystemTime(), isInterruption: @escaping @Sendable (any Error) -> Bool,
        canStartAgain: @escaping @Sendable (_ bytesRead: Int) -> Bool, send: @escaping Send
    ) {
        self.time = time
        self.isInterruption = isInterruption
        self.canStartAgain = canStartAgain
        self.send = send
    }

    /// Passes the answer to `consume`. If its body cannot be continued, reading it throws, and `consume` is called
    /// again with the answer that takes its place.
    package static func run<Value>(
        _ download: ResumingDownload, from position: Position?, isolation: isolated (any Actor)? = #isolation,
        consume: (Answer) async throws -> Value
    ) async throws -> Value {
        var answer = try await download.firstAnswer(from: position)
        while true {
            do {
                return try await consume(answer)
            } catch let replaced as Replaced {
                answer = replaced.answer
            }
        }
    }

    private func firstAnswer(from position: Position?) async throws -> Answer {
        version = position?.version
        place = position?.place
        offset = position?.offset ?? 0
        var response = try await request()
        guard continues(with: response), let total = version?.total else { return try begin(with: response) }
        response.status = 200
        response.headers["Content-Range"] = nil
        response.headers[.contentLength] = String(total)
        response.body = RawBody(stream: Body(download: self), length: total - offset)
        return Answer(response, offset: offset, version: version)
    }

    private func read() async throws -> Data? {
        while true {
            let cause: any Error
            do {
                if let chunk = try await nextChunk() { return chunk }
                guard let total = version?.total, offset < total else { return nil }
                // Some servers limit the size of a range.
                cause = RequestError(.connectionLost, "the server sent only a part of the file", mayHaveBeenSent: true)
            } catch  where isInterruption(error) {
                if offset == version?.total { return nil }
                cause = error
            }
            try await resume(after: cause)
        }
    }

    private func nextChunk() async throws -> Data? {
        var chunks = source
        defer { source = chunks }
        while let received = try await chunks.next() {
            let chunk = overlap > 0 ? Data(received.dropFirst(overlap)) : received
            overlap -= received.count - chunk.count
            offset += chunk.count
            guard offset <= version?.total ?? .max else {
                throw RequestError(.unexpectedResponse, "the server sent more than the file has", mayHaveBeenSent: true)
            }
            if !chunk.isEmpty { return chunk }
        }
        return nil
    }

    /// Returns once `source` continues the body.
    private func resume(after interruption: any Error) async throws {
        fruitlessTries = version != nil && offset > tryStart ? 0 : fruitlessTries + 1
        guard tryStart > 0 || starts < Self.maxFruitlessTries, version != nil || canStartAgain(offset) else {
            throw interruption
        }
        var cause = interruption
        var pause = Duration.zero
        while fruitlessTries < Self.maxFruitlessTries {
            if pause > .zero { try await time.sleep(for: pause) }
            do {
                let response = try await request()
                if continues(with: response) { return }
                // A cache's old copy, served because the server is out of reach, is no reason to drop newer bytes.
                let isTemporary = RetryPolicy().classify(status: response.status, hasRetryAfter: false) == .retryable
                if !isTemporary, response.source != .stale {
                    guard canStartAgain(offset) else { break }
                    throw Replaced(answer: try begin(with: response))
                }
            } catch  where isInterruption(error) {
                cause = error
            }
            fruitlessTries += 1
            pause += .seconds(1)
        }
        throw cause
    }

    /// Asks for the rest of the file. If the answer shows that the bytes so far are useless, asks for all of it.
    private func request() async throws -> RawResponse {
        let plain: Headers = asksForPlainBody ? [.acceptEncoding: "identity"] : [:]
        guard let version, offset > 0 else { return try await send(plain) }
        var headers = plain
        version.ask(from: offset, in: &headers)
        let response = try await send(headers)
        guard decision(on: response) == .startAgain, canStartAgain(offset) else { return response }
        self.version = nil
        return try await send(plain)
    }

    private func decision(on response: RawResponse) -> ResumePoint.Decision? {
        let decision = version?.decision(on: response, from: offset)
        if case .append = decision, response.place != place { return .startAgain }
        return decision
    }

    /// Takes the response as the source of the next bytes, if that is what it holds.
    private func continues(with response: RawResponse) -> Bool {
        if offset == 0, let version, ResumePoint(response) == version, response.place == place {
            overlap = 0
        } else if offset > 0, case .append(let skipping, let total) = decision(on: response) {
            overlap = skipping
            version?.total = total
        } else {
            return false
        }
        source = response.body.makeAsyncIterator()
        tryStart = offset
        return true
    }

    /// Starts from the first byte.
    private func begin(with response: RawResponse) throws -> Answer {
        guard !response.isPart else {
            throw RequestError(.unexpectedResponse, "the server sent a part, not the file", mayHaveBeenSent: true)
        }
        guard response.status == 200, response.body.data == nil, !response.isEndlessStream else {
            return Answer(response)
        }
        let wasRangeIgnored =
            offset > 0 && response.place == place && version?.validator == ResumePoint(response)?.validator
        source = response.body.makeAsyncIterator()
        version = ResumePoint(response)
        place = response.place
        offset = 0
        overlap = 0
        tryStart = 0
        starts += 1
        // A range counts encoded bytes, so a decoded body cannot be continued. The next one will not need decoding.
        asksForPlainBody = asksForPlainBody || response.wasDecoded

        var answer = Answer(response, version: wasRangeIgnored ? nil : version)
        answer.response.body = RawBody(stream: Body(download: self), length: response.body.length)
        return answer
    }
}

extension RawResponse {
    /// Tells apart the paths that redirects lead to, since a validator means nothing for another one. The host and the
    /// query are left out, as they differ between the mirrors and the signed URLs of one file.
    var place: Digest { Digest(of: Data((redirectedTo?.path ?? "").utf8)) }

    /// Whether this is a 206 that lacks some of the file.
    package var isPart: Bool {
        status == 206 && ContentRange(headers: headers).map { $0.range.count == $0.total } != true
    }
}
