import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueJobs
import NetQueueSystem

// Entering a write that the server has accepted among the settled records. Call these inside `access`.
extension CollectionLedger {
    private static let maxSupersededTags = 16

    /// A write that the server has accepted.
    struct Outcome {
        var write: RecordWrite
        var settings: CollectionSettings
        var address: RecordAddress
        var identity: String?
        var record: JSON?
        var answer: JSON?
        var entityTag: String?
        /// Set if the caller got a reply from the gateway, and so has not seen the new `ETag`.
        var job: JobID?
    }

    /// Moves a delivered job out of the pending writes.
    func settle(_ entry: Entry, request: StoredMessage, response: StoredMessage?) async throws {
        let job = entry.job
        let ids = try await currentIDs(usedBy: job)
        var outcome = Outcome(
            write: entry.write, settings: entry.settings, address: entry.address.mapping { ids[$0]?.idText },
            identity: job.partition.identity?.name, entityTag: response?.headers[.eTag], job: job.id)
        outcome.record = await entry.settings.record(in: request.body, replacing: ids)
        if let response { outcome.answer = await entry.settings.record(in: response.body) }
        if let temporaryID = entry.temporaryID {
            let realID = try await realID(from: entry.settings.substitution(of: temporaryID, by: job.id))
            guard let realID, let text = realID.idText else {
                return pending.withLock { $0.remove(job.id, wasDelivered: false) }
            }
            outcome.address.id = text
            await settled.save(realID: realID, of: temporaryID, credential: outcome.identity)
            pending.withLock { $0.remove(creator: job.id, temporaryID: temporaryID, realID: text) }
        } else {
            // A server may ignore the id that a POST brings.
            if entry.write.kind == .create, let id = outcome.answer.flatMap(entry.settings.id(of:)) {
                outcome.address.id = id
            }
            pending.withLock { $0.remove(job.id, wasDelivered: true) }
        }
        await settle(outcome)
    }

    func settle(_ outcome: Outcome) async {
        guard !outcome.address.isList else { return }
        let write = outcome.write
        let old = settled.record(at: outcome.address) ?? SettledRecords.Record()
        var new = old
        let stamp = settled.recent.nextStamp
        let change = write.change(
            with: outcome.record, answer: outcome.answer, id: outcome.address.id, settings: outcome.settings)
        if let change { new.append(change, stamp: stamp) }
        new.entityTag = write.kind == .delete ? nil : outcome.entityTag
        if write.kind == .create || write.kind == .replace {
            new.lastAdded = stamp
            if old.firstAdded == 0 || old.change == .remove { new.firstAdded = stamp }
        }
        new.supersededTags = []
        if let job = outcome.job, let current = new.entityTag {
            // The chain of tags goes on only if this write built on it. If not, someone else has written in between.
            let chain = old.supersededTags + [old.entityTag].compactMap(\.self)
            let continuesChain = write.baseTag.map { chain.contains($0) || TemporaryID.job(inEntityTag: $0) != nil }
            var tags = continuesChain == false ? [] : chain
            tags += [write.baseTag, TemporaryID.entityTag(for: job)].compactMap(\.self).filter { !tags.contains($0) }
            tags.removeAll { $0 == current }
            // An app that never reads again holds the first tag, and one that does holds a recent one.
            new.supersededTags = Array(tags.prefix(2) + tags.dropFirst(2).suffix(Self.maxSupersededTags))
        }
        await settled.save(new, at: outcome.address, identity: outcome.identity)
    }
}

extension QueuedJob {
    /// Whether the server has done what the job asked. A status in `success_on` does not say that.
    var isAcceptedWrite: Bool {
        guard state == .delivered, !gaveErrorToCaller, let status = response?.status else { return false }
        return (200..<300).contains(status) || status == 303
    }
}

extension RawResponse {
    /// The same for a write that was sent at once. Without a rule, a 303 may as well lead to a login page.
    var acceptsWrite: Bool { !isFailureByRule && (isSuccess || (status == 303 && rule != nil)) }
}

extension CollectionSettings {
    /// The record in a body, with `ids` in place of temporary ones. Nil if there is none, or if it cannot be read.
    func record(in body: RawBody, replacing ids: [String: JSON] = [:]) async -> JSON? {
        guard body.length != 0, let data = try? await body.collect(upTo: Self.recordLimit) else { return nil }
        return try? await BlockingExecutor.compute(bytes: data.count) {
            record(in: try JSON(parsing: ids.isEmpty ? data : TokenRewriter(replacing: ids).rewrite(json: data)))
        }
    }
}
