import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// One attempt at a job that keeps its whole response. It asks for what its checkpoint lacks, and ``ResumePoint``
/// decides whether the answer belongs to the same version of the file.
struct Download {
    enum End {
        case complete(status: Int, headers: Headers, body: StoredBody)
        /// An answer that is not the file. It is judged as any job's would be.
        case refused(RawResponse)
    }

    /// Checkpoints come this often, and after each 32nd of the file, but not for fewer than `smallestInterval` bytes.
    private static let checkpointPeriod = Duration.seconds(2)
    private static let smallestInterval = 2 << 20

    private let attempt: TransferAttempt

    init(_ attempt: TransferAttempt) { self.attempt = attempt }

    func run() async throws -> End {
        do {
            return try await fetch()
        } catch QueueError.tooLarge(let cause) {
            throw try await failure(.tooLarge, "the download does not fit: \(cause)")
        } catch  where error.meansDiskFull {
            throw try await failure(.tooLarge, "the download does not fit: the disk is full")
        }
    }

    private func fetch() async throws -> End {
        var kept = try await PartialDownload(resuming: attempt)
        while var partial = kept, let point = partial.resumePoint {
            if partial.size == partial.total { return try await finish(&partial) }
            let response = try await send { [size = partial.size] in point.ask(from: size, in: &$0) }
            guard !response.isFailureByRule else { return .refused(response) }
            let isSameSource = (response.redirectedTo ?? attempt.request.url).path == partial.sourcePath
            switch point.decision(on: response, from: partial.size) {
            case .append(let overlap, let total) where isSameSource:
                let before = partial.size
                partial.total = total
                partial.resumePoint?.total = total
                try await receive(response.body, skipping: overlap, into: &partial)
                guard partial.size > before else { throw Self.cutShort }
                kept = partial
            case .append, .startAgain: kept = nil
            case .replace: return try await start(with: response)
            case .unrelated: return .refused(response)
            }
        }
        return try await start(with: send())
    }

    private static var cutShort: RequestError {
        RequestError(.connectionLost, "the response is not as long as the server said", mayHaveBeenSent: true)
    }

    private func send(_ edit: (inout Headers) -> Void = { _ in }) async throws -> RawResponse {
        var request = attempt.request
        // Ranges count a file's bytes as they are sent, so a body that is decoded here could not be continued.
        request.headers[.acceptEncoding] = "identity"
        request.transfer.cutsSlowResponse = false
        request.transfer.expectsLargeResponse = true
        edit(&request.headers)
        return try await attempt.send(request)
    }

    private func start(with response: RawResponse) async throws -> End {
        let meaning = attempt.policy.meaning(ofStatus: response.status, retryAfter: nil, rule: response.rule)
        guard response.isSuccess, meaning == .delivered else { return .refused(response) }
        if response.isPart {
            throw try await failure(.rejected, "the server sent only a part of the file, unasked", status: 206)
        }
        try await checkDisk(hasRoomFor: response.body.length ?? 0)
        // This drops the earlier bytes, to make room for the new ones.
        try await attempt.save(Checkpoint())
        var partial = try await PartialDownload(starting: response, in: attempt)
        do {
            try await partial.saveCheckpoint()
        } catch let error as QueueError {
            partial.discard()
            throw error
        }
        try await receive(response.body, into: &partial)
        guard partial.size == partial.total ?? partial.size else { throw Self.cutShort }
        return try await finish(&partial)
    }

    /// The checkpoint's bytes count as free, since they are about to be removed.
    private func checkDisk(hasRoomFor size: Int) async throws {
        guard let folder = attempt.committer.traits.folder else { return }
        let disk = try await BlockingExecutor.files().run { try Files.space(at: folder) }
        guard disk.total > 0, size > disk.free + attempt.checkpoint.done else { return }
        throw QueueError.tooLarge("it has \(size.asByteSize), and the disk has \(disk.free.asByteSize) free")
    }

    /// Spools a body with checkpoints along the way, and a last one if the link breaks or the attempt is stopped.
    private func receive(_ body: RawBody, skipping overlap: Int = 0, into partial: inout PartialDownload) async throws {
        var overlap = overlap
        var savedSize = partial.size
        let source = ReadAhead()
        try await source.run(body, tickingEvery: Self.checkpointPeriod, by: attempt.time) { event in
            switch event {
            case .ended:
                return false
            case .received(let chunk):
                let new = chunk.dropFirst(overlap)
                overlap -= chunk.count - new.count
                guard new.count <= partial.total.map({ $0 - partial.size }) ?? .max else { throw Self.cutShort }
                try await partial.append(new)
                // While bytes are waiting in memory, half as many syncs let the disk catch up.
                let interval = max(Self.smallestInterval, (partial.total ?? partial.size) / 32)
                if partial.size - savedSize < interval + min(interval, source.backlog) { return true }
            case .tick:
                break
            case .lost(let error):
                if partial.resumePoint == nil {
                    try await attempt.save(Checkpoint())
                } else {
                    try await partial.saveCheckpoint()
                }
                guard var error = error as? RequestError else { throw error }
                error.mayHaveBeenSent = true
                throw error
            }
            try await partial.saveCheckpoint()
            savedSize = partial.size
            return true
        }
        if partial.size < partial.total ?? 0 { try await partial.saveCheckpoint() }
    }

    private func finish(_ partial: inout PartialDownload) async throws -> End {
        let (body, sha256) = try await partial.finish()
        if let sha256, let expected = attempt.job.options.sha256, sha256 != expected {
            throw try await failure(
                .mismatch, "the download's SHA-256 is \(sha256), but its sha256 option says \(expected)",
                status: partial.status)
        }
        return .complete(status: partial.status, headers: partial.headers, body: body)
    }

    /// Drops what has been received, which a retry could not use, and returns the error that fails the job.
    private func failure(_ reason: EndReason, _ note: String, status: Int = 200) async throws -> TransferFailure {
        try await attempt.save(Checkpoint())
        return TransferFailure(reason: reason, note: note, status: status)
    }
}
