import NetQueueCore

/// What a server may have seen of a job before this queue had it, which decides how it may be packed here.
/// It is the field `batch` of an export.
package struct PriorPacking: Sendable {
    fileprivate enum Kind {
        /// Its attempts were those of batches that the server cannot have stored, so it may join any other.
        case free
        /// The server may have seen it under its own key, so it goes again exactly as it was given.
        case verbatim
        /// The server may have stored this batch, so its jobs form it again.
        case repeated(SentBatch)
    }

    package static let verbatim = PriorPacking(kind: .verbatim)

    fileprivate let kind: Kind

    package var json: JSON {
        switch kind {
        case .free: return true
        case .verbatim: return false
        case .repeated(let batch):
            var fields: [String: JSON] = [
                "key": .string(batch.key), "jobs": JSON(batch.count), "position": JSON(batch.position),
                "format": .string(batch.encoding.format.rawValue), "gzip": .bool(batch.encoding.isCompressed),
            ]
            fields["wrap"] = batch.encoding.wrap.map(JSON.string)
            fields["to"] = batch.encoding.path.map(JSON.string)
            return .object(fields)
        }
    }
}

extension PriorPacking {
    /// Nil if the job's number of attempts says all that there is to know.
    package init?(of job: QueuedJob) {
        guard let batch = job.batch else { return nil }
        if batch.role == .alone || batch.role == .verbatim {
            kind = .verbatim
        } else if let repeated = batch.repeated {
            kind = .repeated(repeated)
        } else if job.attempts > 0 {
            kind = .free
        } else {
            return nil
        }
    }

    package init(json: JSON) throws {
        if let isFree = json.bool {
            kind = isFree ? .free : .verbatim
            return
        }
        let wrap = json["wrap"].string
        let path = json["to"].string
        guard let key = json["key"].string, (1...Limits.name).contains(key.utf8.count),
            let count = json["jobs"].int, BatchSettings.maxJobsRange.contains(count),
            let position = json["position"].int, (0..<count).contains(position),
            let format = json["format"].string.flatMap(BatchSettings.Format.init), let isCompressed = json["gzip"].bool,
            wrap?.utf8.count ?? 0 <= Limits.name, path?.utf8.count ?? 0 <= 2 * Limits.target
        else { throw InputError("expected true, false, or a batch as an export writes it") }
        if let path { try RawURL.validate(target: path) }
        // Its jobs get new ids here, so they may lie anywhere.
        kind = .repeated(
            SentBatch(
                key: key, leader: JobID(sequence: 0, nonce: 0), count: count, position: position, span: 0...Int.max,
                encoding: BatchEncoding(format: format, wrap: wrap, path: path, isCompressed: isCompressed)))
    }
}

extension QueuedJob {
    /// Gives a new job what it brings with it. An earlier batch is formed again whatever its route says now.
    mutating func restore(_ packing: PriorPacking, onPackingRoute: Bool) {
        switch packing.kind {
        case .free:
            mayHaveBeenSeen = false
        case .verbatim:
            mayHaveBeenSeen = true
            if onPackingRoute { batch = BatchState(role: .verbatim) }
        case .repeated(var earlier):
            earlier.leader = id
            batch = BatchState(cohort: earlier.key, last: earlier)
        }
    }
}

extension JobQueue {
    /// The jobs, each with what only the leader of its batch stores, so that an export can write them one by one.
    package func detachedFromBatches(_ jobs: [QueuedJob]) async throws -> [QueuedJob] {
        guard jobs.contains(where: \.isInBatch) else { return jobs }
        return try await committer.read { machine in
            let leaders = try machine.leaders(of: jobs)
            return jobs.map { job in
                job.batchLeader.flatMap { leaders[$0] }.map { machine.detached(job, fromBatchOf: $0) } ?? job
            }
        }
    }
}

extension JobStateMachine {
    fileprivate func detached(_ stored: QueuedJob, fromBatchOf leader: QueuedJob) -> QueuedJob {
        var job = stored
        job.takeProgress(ofBatchLedBy: leader)
        guard leader.isClaimed || mayHaveBeenSent(batchOf: leader),
            let sent = leader.openBatch?.sent(for: job.id, ledBy: leader.id)
        else { return job }
        job.batch = BatchState(cohort: sent.key, last: sent)
        // Anything that took one job out would send the others under a new key.
        job.pendingAction = nil
        job.expiresAt = nil
        job.options.expire = nil
        return job
    }
}
