import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Synchronization

/// Uploads an object by S3's multipart protocol, or with one `PUT` if it would be a single part.
///
/// A `POST` creates the upload, each part is a `PUT`, and a last `POST` makes the object from them. The checkpoint has
/// the upload's id and the parts' `ETag`s. The job's credential signs each request, further down the pipeline.
struct S3Upload: TransferProtocol {
    func run(_ attempt: TransferAttempt) async throws -> RawResponse {
        var session = try S3Session(attempt)
        do {
            return try await session.run()
        } catch let refusal as S3Refusal {
            return refusal.response
        }
    }
}

/// An answer that is not a success.
private struct S3Refusal: Error {
    var response: RawResponse
    var code: String?

    /// Some servers give a 404 no code.
    var isUploadUnknown: Bool { code == "NoSuchUpload" || (response.status == 404 && code == nil) }
}

/// The requests of one attempt.
private struct S3Session: Sendable {
    private enum PartEvent {
        /// The link has been given the last bytes of the newest part.
        case bodySent
        case stored(number: Int, eTag: String)
        /// A metered link has held a part back. Those that were sent before it are paid for, and get their answers.
        case heldBack(RequestError)
    }

    private static let format = 1
    private static let maxAnswer = 1 << 20
    private static let maxTagLength = 256
    /// How many parts must go through, one at a time, before they may overlap: at first, and after a break.
    private static let partsBeforeOverlap = (atFirst: 4, afterBreak: 32)
    private static let maxPartsUnanswered = 4
    /// The errors with the status 400 that a bad link causes.
    private static let linkErrors = ["RequestTimeout", "IncompleteBody"]
    /// The errors inside a 200 that another try would meet again.
    private static let finalErrors = [
        "AccessDenied", "EntityTooLarge", "EntityTooSmall", "InvalidArgument", "InvalidRequest", "MalformedXML",
        "NoSuchBucket", "PreconditionFailed",
    ]
    /// The `X-Amz-` headers that every request needs. The others describe the object, and only its creation takes them.
    private static let accessHeaders = [
        "X-Amz-Server-Side-Encryption-Customer-", "X-Amz-Request-Payer", "X-Amz-Expected-Bucket-Owner",
    ]

    private let attempt: TransferAttempt
    private var uploadID: String?
    private var parts: S3Parts

    init(_ attempt: TransferAttempt) throws {
        self.attempt = attempt
        parts = S3Parts(bodySize: attempt.job.body.size)
        guard !attempt.checkpoint.state.isEmpty else { return }
        var reader = try RecordReader(attempt.checkpoint.state, version: Self.format)
        uploadID = try reader.optionalString()
        parts = try S3Parts(bodySize: parts.bodySize, from: &reader)
    }

    private func save() async throws {
        var record = RecordWriter(version: Self.format)
        record.write(optional: uploadID)
        parts.write(to: &record)
        var abort = uploadID.map { _ in attempt.cleanup(deleting: uploadURL()) }
        abort?.headers.removeAll { $0.name.hasPrefix("X-Amz-Server-Side-") || Self.describesObject($0) }
        try await attempt.save(Checkpoint(done: parts.bytesStored, state: record.data, cleanup: abort))
    }

    mutating func run() async throws -> RawResponse {
        if parts.count == 1 || (isPresigned && attempt.request.identity == nil) { return try await putWhole() }
        let isResumed = uploadID != nil
        do {
            if !isResumed { try await create() }
        } catch let refusal as S3Refusal where isPresigned && refusal.response.status == 403 {
            // The job's identity is one that signs nothing, such as a gateway's caller or an app's client.
            return try await putWhole()
        }
        do {
            let streak = isResumed ? Self.partsBeforeOverlap.afterBreak : Self.partsBeforeOverlap.atFirst
            try await putParts(overlappingAfter: streak)
            return try await complete()
        } catch let refusal as S3Refusal where refusal.isUploadUnknown {
            // An earlier completion may have worked, with its answer lost.
            if parts.missing.isEmpty, let found = try await findObject() { return found }
            uploadID = nil
            parts.eTags = [:]
            try await save()
            throw RequestError.lostUpload
        }
    }

    // MARK: The steps

    /// A presigned URL is good for one request only, unless a credential replaces its signature.
    private var isPresigned: Bool {
        let names = attempt.request.url.query?.fields(separatedBy: "&").compactMap { $0.cut(at: "=")?.before } ?? []
        return names.contains { $0 == "X-Amz-Signature" || $0 == "Signature" }
    }

    private func putWhole() async throws -> RawResponse {
        var request = attempt.request
        request.method = .put
        request.body = attempt.body(0..<parts.bodySize)
        return try await send(request, countsAsProgress: true)
    }

    private mutating func create() async throws {
        var request = attempt.request
        request.method = .post
        request.url = url(adding: "uploads")
        // A checksum of the whole body would be taken for one of this request, or be demanded of each part.
        request.headers.removeAll { header in
            [.idempotencyKey, "Content-MD5", "X-Amz-Content-Sha256"].contains(header.name)
                || ["If-", "X-Amz-Checksum-", "X-Amz-Sdk-Checksum-"].contains(where: header.name.hasPrefix)
        }
        let response = try await successful(attempt.sendCreation(request), to: request)
        let id = XMLText(try await response.body.collect(upTo: Self.maxAnswer))["UploadId"] ?? ""
        guard (1...Limits.target / 4).contains(id.utf8.count) else { throw violation("no UploadId", in: response) }
        uploadID = id
        try await save()
    }

    /// Sends the missing parts, and saves a checkpoint after each.
    ///
    /// They go one at a time, so that a break costs at most one. Once `streak` have gone through, the next starts while
    /// the server is still storing those before it, so that a good link is never idle.
    private mutating func putParts(overlappingAfter streak: Int) async throws {
        try await withThrowingTaskGroup(of: PartEvent.self) { group in
            var unsent = parts.missing[...]
            var storedCount = 0
            var unanswered = 0
            var isSending = false
            var linkError: RequestError?
            while true {
                let limit = storedCount < streak ? 1 : Self.maxPartsUnanswered
                if !isSending, unanswered < limit, let number = unsent.popFirst() {
                    isSending = true
                    unanswered += 1
                    startPart(number, in: &group)
                }
                switch try await group.next() {
                case .bodySent:
                    isSending = false
                case .stored(let number, let eTag):
                    unanswered -= 1
                    storedCount += 1
                    parts.eTags[number] = eTag
                    try await save()
                case .heldBack(let error):
                    unsent = []
                    linkError = error
                case nil:
                    if let linkError { throw linkError }
                    return
                }
            }
        }
    }

    private func startPart(_ number: Int, in group: inout ThrowingTaskGroup<PartEvent, any Error>) {
        let (bodyEnd, signal) = AsyncStream<Never>.makeStream()
        group.addTask {
            for await _ in bodyEnd {}
            return .bodySent
        }
        group.addTask {
            defer { signal.finish() }
            let body = attempt.body(parts.range(of: number))
            var request = request(.put, uploadURL(adding: "partNumber=\(number)&"))
            request.body = RawBody(length: body.length) { EndReportingStream(body) { signal.finish() } }
            let response: RawResponse
            do {
                response = try await send(request, countsAsProgress: true)
            } catch let error as RequestError where error.cause == .link {
                return .heldBack(error)
            }
            guard let eTag = response.headers[.eTag], (1...Self.maxTagLength).contains(eTag.utf8.count) else {
                throw violation("no ETag for a part", in: response)
            }
            return .stored(number: number, eTag: eTag)
        }
    }

    private mutating func complete() async throws -> RawResponse {
        var request = request(.post, uploadURL())
        for condition in attempt.request.headers where condition.name.hasPrefix("If-") {
            request.headers.append(condition)
        }
        request.headers[.contentType] = "application/xml"
        request.body = RawBody(parts.completion)
        // The server answers 200 at once, and then sends a space now and then while it works.
        request.transfer.cutsSlowResponse = false
        do {
            return try await result(ofCompletion: send(request))
        } catch let refusal as S3Refusal where refusal.code == "InvalidPart" {
            parts.eTags = [:]
            try await save()
            throw RequestError.setback("the server has lost some of the parts, which will be sent again")
        }
    }

    /// Reads the outcome from the body, and gives the response the `ETag` that a single `PUT` would have got.
    private func result(ofCompletion response: RawResponse) async throws -> RawResponse {
        var response = response
        let body = try await response.body.collect(upTo: Self.maxAnswer)
        response.body = RawBody(body)
        if let code = AWSError(headers: response.headers, body: body)?.code {
            if code == "NoSuchUpload" || code == "InvalidPart" { throw S3Refusal(response: response, code: code) }
            let note = "the server answered \(response.status) with the error \(code.quoted)"
            throw Self.finalErrors.contains(code)
                ? TransferFailure(note: note, status: response.status) : RequestError.setback(note)
        }
        let document = XMLText(body)
        guard document.contains("CompleteMultipartUploadResult") || document.contains("ETag") else {
            throw RequestError.setback("the server did not say whether the upload is complete")
        }
        if let eTag = document["ETag"], eTag.allBytes({ $0 > 0x20 && $0 < 0x7F }) { response.headers[.eTag] = eTag }
        return response
    }

    /// The job's response, if the object at its target was made from this upload's parts.
    private func findObject() async throws -> RawResponse? {
        let response: RawResponse
        do {
            response = try await send(request(.head, attempt.request.url))
        } catch let refusal as S3Refusal where [403, 404].contains(refusal.response.status) {
            // A key that may only write gets 403, whether the object exists or not.
            return nil
        }
        guard let eTag = response.headers[.eTag], parts.isObject(withETag: eTag) else { return nil }
        return RawResponse(
            status: 200, headers: Headers(response.headers.filter { [.eTag, "X-Amz-Version-Id"].contains($0.name) }))
    }

    // MARK: Requests and errors

    private func url(adding parameters: String) -> RawURL {
        var url = attempt.request.url
        url.target = url.path + "?" + (url.query.map { $0.isEmpty ? "" : $0 + "&" } ?? "") + parameters
        return url
    }

    private func uploadURL(adding parameters: String = "") -> RawURL {
        url(adding: parameters + "uploadId=" + (uploadID ?? "").utf8.percentEncoded())
    }

    private func request(_ method: HTTPMethod, _ url: RawURL) -> RawRequest {
        var request = attempt.request(method, url)
        request.headers.removeAll(where: Self.describesObject)
        return request
    }

    private static func describesObject(_ header: Header) -> Bool {
        header.name.hasPrefix("X-Amz-") && !accessHeaders.contains(where: header.name.hasPrefix)
    }

    /// Returns a success, and throws any other answer.
    private func send(_ request: RawRequest, countsAsProgress: Bool = false) async throws -> RawResponse {
        try await successful(attempt.send(request, countsAsProgress: countsAsProgress), to: request)
    }

    private func successful(_ response: RawResponse, to request: RawRequest) async throws -> RawResponse {
        var response = response
        if response.isSuccess, !response.isFailureByRule { return response }
        let code = await response.readAWSError(for: request)?.code
        if let code, response.rule == nil, Self.linkErrors.contains(code) {
            throw RequestError.setback("the server did not get all of a request (\(code))")
        }
        throw S3Refusal(response: response, code: code)
    }

    private func violation(_ what: String, in response: RawResponse) -> TransferFailure {
        TransferFailure(
            note: "the server answered \(response.status) with \(what); is the target an S3 object's URL?",
            status: response.status)
    }
}

/// Passes a body on, and calls `onEnd` with its last chunk. A reader that knows the length never asks for more.
private final class EndReportingStream: BodyStream {
    private let state: Mutex<(chunks: RawBody.AsyncIterator, unread: Int)>
    private let onEnd: @Sendable () -> Void

    init(_ body: RawBody, onEnd: @escaping @Sendable () -> Void) {
        state = Mutex((body.makeAsyncIterator(), body.length ?? .max))
        self.onEnd = onEnd
    }

    func read() async throws -> Data? {
        var current = state.withLock { $0 }
        let chunk = try await current.chunks.next()
        current.unread -= chunk?.count ?? 0
        state.withLock { [current] in $0 = current }
        if current.unread == 0 { onEnd() }
        return chunk
    }
}
