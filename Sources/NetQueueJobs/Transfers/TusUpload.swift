import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Uploads by tus 1.0 with its creation extension (https://tus.io/protocols/resumable-upload).
///
/// A `POST` to the job's target creates the upload, `PATCH`es add to it, and a `HEAD` tells how much the server has.
/// Only the server's offset is believed. The job's response is a 201 with the upload's URL, as `Location` and as text.
struct TusUpload: TransferProtocol {
    func run(_ attempt: TransferAttempt) async throws -> RawResponse {
        var session = try TusSession(attempt)
        do {
            return try await session.run()
        } catch let refusal as TusSession.Refusal {
            return refusal.response
        }
    }
}

/// How many bytes one `PATCH` carries.
///
/// Most servers keep what they got of a broken request, and then larger is better. Some keep only whole requests, as
/// behind a proxy that buffers, and then the size must stay well under what the link carries between two breaks.
struct PatchSize: Equatable {
    private static let range = (64 << 10)...(256 << 20)
    /// After a loss, this many requests must succeed before the size grows again.
    private static let caution = 32

    var bytes = 8 << 20
    var successesBeforeGrowth = 0

    mutating func recordSuccess() {
        guard successesBeforeGrowth == 0 else { return successesBeforeGrowth -= 1 }
        bytes = min(bytes * 2, Self.range.upperBound)
    }

    /// Shrinks after a request of `size` bytes has left nothing at the server. Returns false if it cannot.
    @discardableResult
    mutating func recordLoss(of size: Int) -> Bool {
        bytes = max(size / 8, Self.range.lowerBound)
        successesBeforeGrowth = Self.caution
        return bytes < size
    }
}

/// The requests of one attempt.
private struct TusSession {
    /// An answer that ends the attempt.
    struct Refusal: Error {
        var response: RawResponse
    }

    private static let format = 1
    private static let version = Header("Tus-Resumable", "1.0.0")
    private static let offsetHeader: Header.Name = "Upload-Offset"
    /// The pauses between questions to a server that is still busy with a broken request.
    private static let pauses: [Duration] = [.milliseconds(100), .milliseconds(400), .seconds(1), .seconds(2)]
    /// How long the job waits if the upload is still locked after those.
    private static let lockedDelay = Duration.seconds(3)

    private let attempt: TransferAttempt
    private var url: RawURL?
    private var offset: Int
    private var cleanup: Checkpoint.Cleanup?
    private var patchSize = PatchSize()
    /// How many of this job's uploads the server has lost.
    private var lostUploads = 0

    private var size: Int { attempt.job.body.size }

    init(_ attempt: TransferAttempt) throws {
        self.attempt = attempt
        let checkpoint = attempt.checkpoint
        offset = checkpoint.done
        cleanup = checkpoint.cleanup
        guard !checkpoint.state.isEmpty else { return }
        var reader = try RecordReader(checkpoint.state, version: Self.format)
        url = try reader.optionalString().map(RawURL.init)
        patchSize = PatchSize(bytes: try reader.int(), successesBeforeGrowth: try reader.int())
        lostUploads = try reader.int()
    }

    private func save() async throws {
        var record = RecordWriter(version: Self.format)
        record.write(optional: url?.description)
        record.write(patchSize.bytes)
        record.write(patchSize.successesBeforeGrowth)
        record.write(lostUploads)
        try await attempt.save(Checkpoint(done: offset, state: record.data, cleanup: cleanup))
    }

    mutating func run() async throws -> RawResponse {
        try await askOffset()
        let url = if let url { url } else { try await create() }
        while offset < size { try await patch(url) }
        return RawResponse(
            status: 201, headers: [.location: url.description, .contentType: "text/plain; charset=utf-8"],
            body: RawBody(Data(url.description.utf8)))
    }

    // MARK: Creating

    private mutating func create() async throws -> RawURL {
        var place = attempt.request.url
        var response = try await post(to: place)
        if response.status == 404 || response.status == 405, let folder = folderOnRoute {
            place = folder
            response = try await post(to: place)
        }
        if response.status == 423, response.rule == nil { throw locked(response) }
        guard response.isSuccess, !response.isFailureByRule else { throw Refusal(response: response) }
        place = response.redirectedTo ?? place
        guard let location = response.headers.values(of: .location).first, let created = try? place.resolving(location),
            created.description.utf8.count <= Limits.target
        else { throw violation("no usable Location for the upload", in: response) }

        url = created
        // If the server cannot be asked, a `DELETE` that it refuses does less harm than an upload that stays.
        let terminates = await offersTermination(at: place) ?? true
        cleanup = terminates ? attempt.cleanup(deleting: created, adding: Headers([Self.version])) : nil
        try await save()
        return created
    }

    /// A program that knows nothing of tus puts its file at a path of its own. On a route with `upload = "tus"`, the
    /// folder of that path is the other place where the server may create uploads.
    private var folderOnRoute: RawURL? {
        let target = attempt.request.url
        guard attempt.target.route?.upload == .tus, attempt.job.method == .put, !target.path.hasSuffix("/") else {
            return nil
        }
        return try? target.resolving("./" + (target.query.map { "?" + $0 } ?? ""))
    }

    private func post(to place: RawURL) async throws -> RawResponse {
        var request = request(.post, place)
        request.headers["Upload-Length"] = String(size)
        request.headers[TusMetadata.header] = TusMetadata.value(for: attempt.request, job: attempt.job.id)
        // With the same key, a server that honours keys would name the lost upload again.
        request.headers[.idempotencyKey] = attempt.job.key + (lostUploads == 0 ? "" : "-\(lostUploads)")
        return try await attempt.sendCreation(request)
    }

    private func offersTermination(at place: RawURL) async -> Bool? {
        guard let response = try? await attempt.send(attempt.request(.options, place)), response.status < 500 else {
            return nil
        }
        let extensions = response.headers["Tus-Extension"]?.fields(separatedBy: ",") ?? []
        return extensions.contains { $0.trimmed.equalsIgnoringCase("termination") }
    }

    // MARK: Sending

    private mutating func patch(_ url: RawURL) async throws {
        let range = (offset..<size).prefix(patchSize.bytes)
        var request = request(.patch, url)
        request.headers[.contentType] = "application/offset+octet-stream"
        request.headers[Self.offsetHeader] = String(offset)
        request.body = attempt.body(range)
        let response: RawResponse
        do {
            response = try await attempt.send(request, countsAsProgress: true)
        } catch let error as RequestError where error.mayHaveBeenSent && error.isOutOfReach {
            try await recover(sending: range)
            if offset == size { return }
            throw error
        }

        if response.isSuccess, !response.isFailureByRule {
            let reached = try offset(in: response)
            guard reached > offset else {
                throw RequestError.setback("the server took none of the bytes that it was sent")
            }
            offset = reached
            patchSize.recordSuccess()
            return try await save()
        }
        guard response.rule == nil, !response.needsLogin else { throw Refusal(response: response) }
        switch response.status {
        case 404, 410:
            try await forgetUpload()
            throw RequestError.lostUpload
        case 423:
            throw locked(response)
        case 413 where patchSize.recordLoss(of: range.count):
            try await askOffset()
            if self.url == nil { throw RequestError.lostUpload }
        case 409:
            try await askOffset()
            if self.url == nil { throw RequestError.lostUpload }
            if offset <= range.lowerBound {
                throw RequestError.setback("the server refused the offset that it had given")
            }
        case 408, 500...:
            // A server that asks for a wait is left alone until then. The next attempt asks for the offset.
            if !response.headers.contains(.retryAfter) { try await askOffset() }
            if offset < size { throw Refusal(response: response) }
        default:
            throw Refusal(response: response)
        }
    }

    /// Finds out what the server has kept of a request that broke off. It gets a moment to notice that the connection
    /// is gone and to store what it got: a shorter one if it has lately shown that it keeps only whole requests.
    private mutating func recover(sending range: Range<Int>) async throws {
        try await askOffset()
        let pauses = Self.pauses.prefix(patchSize.successesBeforeGrowth > 0 ? 2 : 3)
        for pause in pauses where url != nil && offset == range.lowerBound {
            try await attempt.time.sleep(for: pause)
            try await askOffset()
        }
        guard url != nil, offset == range.lowerBound else { return }
        patchSize.recordLoss(of: range.count)
        try await save()
    }

    // MARK: The offset

    /// Takes on the server's offset, or forgets an upload that the server no longer has.
    private mutating func askOffset() async throws {
        guard let url else { return }
        var pauses = Self.pauses[...]
        var response = try await attempt.send(request(.head, url))
        while response.status == 423 {
            guard !response.headers.contains(.retryAfter), let pause = pauses.popFirst() else { throw locked(response) }
            try await attempt.time.sleep(for: pause)
            response = try await attempt.send(request(.head, url))
        }
        guard !response.isFailureByRule else { throw Refusal(response: response) }
        if response.status == 404 || response.status == 410 { return try await forgetUpload() }
        guard response.isSuccess else { throw Refusal(response: response) }
        offset = try offset(in: response)
        try await save()
    }

    private func offset(in response: RawResponse) throws -> Int {
        guard let offset = response.headers[Self.offsetHeader].flatMap({ Int(digits: $0.utf8.trimmed) }), offset <= size
        else { throw violation("no Upload-Offset within the body's length", in: response) }
        return offset
    }

    private mutating func forgetUpload() async throws {
        url = nil
        offset = 0
        cleanup = nil
        lostUploads += 1
        try await save()
    }

    // MARK: Requests and errors

    private func request(_ method: HTTPMethod, _ url: RawURL) -> RawRequest {
        var request = attempt.request(method, url)
        request.headers.removeAll { $0.name == Self.version.name || $0.name == TusMetadata.header }
        request.headers.append(Self.version)
        return request
    }

    private func locked(_ response: RawResponse) -> TransferPostponed {
        let delay = RetryPolicy.retryAfter(in: response.headers, now: attempt.time.now) ?? Self.lockedDelay
        return TransferPostponed(delay: max(delay, .seconds(1)), cause: "the server has locked the upload")
    }

    private func violation(_ what: String, in response: RawResponse) -> TransferFailure {
        TransferFailure(
            note: "the server answered \(response.status) with \(what); is the target a tus creation URL?",
            status: response.status)
    }
}
