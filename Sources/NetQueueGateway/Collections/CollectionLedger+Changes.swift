import NetQueueCore
import NetQueueJobs

// What the writes in the ledger do to a copy. Call these inside `access`. Each takes the copy's stamp, since a settled
// write applies only to a copy that was requested before it.
extension CollectionLedger {
    struct ListChanges: Sendable {
        /// For the records that are in the list.
        var changed: [String: RecordChange] = [:]
        /// For records that are not, and may belong there. Oldest first.
        var others: [(id: String, change: RecordChange)] = []
    }

    /// False if no write can affect a copy.
    func mayChange(_ address: RecordAddress, since stamp: Int) -> Bool {
        if pending.withLock({ $0.writeCount(at: address) }) > 0 { return true }
        guard address.isList else { return settled.record(at: address, since: stamp)?.change != nil }
        return !settled.ids(in: address.collection, since: stamp, limit: 1).isEmpty
    }

    /// What the writes do to one record, and the `ETag` that it then has.
    func change(at address: RecordAddress, since stamp: Int) async throws -> (change: RecordChange?, tag: String?) {
        let settled = settled.record(at: address, since: stamp)
        let fold = try await folds(of: [address.id], in: address.collection)[address.id]
        let last = pending.withLock { $0[address]?.writes.last?.id }
        return ((settled?.change).followed(by: fold), last.map(TemporaryID.entityTag) ?? settled?.entityTag)
    }

    /// What the writes do to a list that has these records.
    func changes(toListOf ids: [String], in key: CollectionKey, query: ListQuery, since stamp: Int) async throws
        -> ListChanges
    {
        func address(_ id: String) -> RecordAddress { RecordAddress(collection: key, id: id) }
        while case let stale = pending.withLock({ $0.unindexed(for: query, in: key, limit: 4 * Self.pageSize) }),
            !stale.isEmpty
        {
            let folds = try await folds(of: stale, in: key)
            pending.withLock { for id in stale { $0.index(id, changedBy: folds[id], in: key) } }
            await Task.yield()
        }

        let present = Set(ids)
        var recent: [String: SettledRecords.Record] = [:]
        for id in settled.ids(in: key, since: stamp) {
            recent[id] = settled.record(at: address(id), since: stamp)
            if recent.count.isMultiple(of: Self.pageSize) { await Task.yield() }
        }
        // Without a query, a record that was only patched is missing for another reason, such as being on a later page.
        let others = pending.withLock { $0.candidates(for: query, in: key) }
            .union(recent.filter { $0.value.lastAdded > stamp || !query.items.isEmpty }.keys).subtracting(present)
        let written = pending.withLock { pending in present.filter { pending[address($0)] != nil } }
        let folds = try await folds(of: Array(written) + others, in: key)

        var changes = ListChanges()
        for id in written.union(recent.keys) where present.contains(id) {
            changes.changed[id] = (recent[id]?.change).followed(by: folds[id])
        }
        let ordered = pending.withLock { pending in
            others.map { id in
                let added = recent[id].flatMap { $0.firstAdded > 0 ? $0.firstAdded : nil }
                return (added ?? .max, pending[address(id)]?.writes.first?.id.sequence ?? 0, id)
            }
        }
        changes.others = ordered.sorted(by: <).compactMap { _, _, id in
            (recent[id]?.change).followed(by: folds[id]).map { (id, $0) }
        }
        return changes
    }

    /// What each record's pending writes do to it. Only the requests that no cached fold covers are read.
    private func folds(of ids: [String], in key: CollectionKey) async throws -> [String: RecordChange] {
        var folds: [String: RecordChange] = [:]
        var unread: [(id: String, job: JobID, isLast: Bool)] = []
        pending.withLock { pending in
            for id in ids {
                let (change, writes) = pending.unfolded(at: RecordAddress(collection: key, id: id))
                folds[id] = change
                unread += writes.map { (id, $0.id, $0.id == writes.last?.id) }
            }
        }
        for start in stride(from: 0, to: unread.count, by: Self.pageSize) {
            let page = unread[start...].prefix(Self.pageSize)
            let requests = try await jobs.messages(.request, of: page.map(\.job))
            for (id, job, isLast) in page {
                // A job that has gone since is about to leave the ledger, which drops this fold.
                if let request = requests[job], let entry = entry(for: request.job), entry.write.kind != .other {
                    let ids = try await currentIDs(usedBy: request.job)
                    let record = await entry.settings.record(in: request.body, replacing: ids)
                    folds[id] = folds[id].followed(
                        by: entry.write.change(with: record, id: id, settings: entry.settings))
                }
                guard isLast else { continue }
                let size = folds[id]?.json.encoded().count ?? 0
                pending.withLock { $0.setFold(folds[id], size: size, at: RecordAddress(collection: key, id: id)) }
            }
        }
        return folds
    }

    // MARK: If-Match

    /// What becomes of a write's `If-Match`.
    enum Precondition {
        case unchanged
        case replaced(by: String)
        /// It takes the `ETag` that this job's response will have.
        case follows(JobID)
    }

    /// A tag is followed only if the caller's own writes have outdated it. So a stale one still fails.
    func precondition(_ tag: String, at address: RecordAddress) async throws -> Precondition {
        let settled = settled.record(at: address)
        let creator = TemporaryID.job(inEntityTag: tag)
        let isSuperseded = settled?.supersededTags.contains(creator.map(TemporaryID.entityTag) ?? tag) == true
        guard let record = pending.withLock({ $0[address] }), let last = record.writes.last else {
            if isSuperseded, let current = settled?.entityTag { return .replaced(by: current) }
            // One of our tags stands for the tag that its job left, even if that job failed.
            guard let creator, let job = try await jobs.jobs(withSequences: [creator.sequence]).first,
                job.id == creator,
                entry(for: job)?.address.collection.owner == address.collection.owner
            else { return .unchanged }
            return try await jobs.entityTag(after: creator).map(Precondition.replaced) ?? .unchanged
        }
        let isOwn = creator != nil || isSuperseded || record.tags.contains(tag) || tag == settled?.entityTag
        // With no tag known, as for a record that is new, the caller can have none but what it made of our reply.
        return isOwn || record.tags.isEmpty ? .follows(last.id) : .unchanged
    }

    /// Call it when the caller has seen the record's real `ETag`. An older one is then stale, as it would be online.
    func forgetSupersededTags(at address: RecordAddress, identity: String?) async {
        guard var record = settled.record(at: address), !record.supersededTags.isEmpty else { return }
        record.supersededTags = []
        await settled.save(record, at: address, identity: identity, isNewWrite: false)
    }
}
