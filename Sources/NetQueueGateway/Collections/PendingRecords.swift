import NetQueueCache
import NetQueueCore
import NetQueueJobs

/// A gateway's unfinished collection writes, indexed by record. It does no I/O, and holds no request.
///
/// A record's writes are composed into one ``RecordChange``, its fold, when a read first needs them. The folds are a
/// bounded cache, so a backlog takes memory only for its ids.
struct PendingRecords: Sendable {
    private static let maxFoldBytes = 8 << 20
    private static let maxIndexes = 8
    private static let maxTags = 16
    /// A delivered write stays in a fold of more writes than this, where it changes nothing that the server has not.
    /// Composing the rest again after each delivery would make a long drain quadratic.
    private static let refoldLimit = 64

    struct Write: Sendable {
        var id: JobID
        var kind: RecordWrite.Kind
    }

    struct Record: Sendable {
        /// Oldest first.
        var writes: ArraySlice<Write> = []
        /// The `ETag`s that those writes were based on.
        var tags: [String] = []
    }

    private struct Fold: Sendable {
        var change: RecordChange?
        var lastSequence: Int
    }

    /// Finds records by the value of one member, for a list with a query. An entry may be out of date.
    private struct MemberIndex: Sendable {
        /// The records that a POST or PUT gives the value, and those that only a PATCH does.
        var whole: [String: Set<String>] = [:]
        var patched: [String: Set<String>] = [:]
        var unindexed: Set<String>
    }

    private struct Collection: Sendable {
        var records: [String: Record] = [:]
        var writeCount = 0
        /// The records that a POST or PUT adds, and no later DELETE removes.
        var added: Set<String> = []
        var indexes: [String: MemberIndex] = [:]
        /// The jobs, about in order. Some may have ended.
        var order: ArraySlice<JobID> = []
    }

    private var collections: [CollectionKey: Collection] = [:]
    private var addresses: [JobID: RecordAddress] = [:]
    /// The jobs that use each pending job's temporary id.
    private var users: [JobID: [JobID]] = [:]
    private var folds = LRUDictionary<RecordAddress, Fold>()

    subscript(address: RecordAddress) -> Record? { collections[address.collection]?.records[address.id] }

    func contains(_ job: JobID) -> Bool { addresses[job] != nil }

    func writeCount(at address: RecordAddress) -> Int {
        (address.isList ? collections[address.collection]?.writeCount : self[address]?.writes.count) ?? 0
    }

    func oldestJobs(in key: CollectionKey, limit: Int) -> [JobID] {
        collections[key].map { Array($0.order.lazy.filter(contains).prefix(limit)) } ?? []
    }

    // MARK: Following the queue

    mutating func add(_ write: Write, at address: RecordAddress, tags: [String], using parents: [JobID] = []) {
        guard !contains(write.id) else { return }
        // The stored key is reused, so that all of a collection's addresses share its strings.
        let key = collections.index(forKey: address.collection).map { collections[$0].key } ?? address.collection
        addresses[write.id] = RecordAddress(collection: key, id: address.id)
        for parent in parents where contains(parent) { users[parent, default: []].append(write.id) }
        if folds[address]?.lastSequence ?? 0 > write.id.sequence { folds.remove(address) }
        collections[key, default: Collection()].order.append(write.id)
        collections[key]?.writeCount += 1
        edit(address, rechecksAdded: write.kind != .merge && write.kind != .other) { record in
            let before = record.writes.lastIndex { $0.id.sequence < write.id.sequence }
            record.writes.insert(write, at: before.map { $0 + 1 } ?? record.writes.startIndex)
            record.tags += tags.filter { !record.tags.contains($0) }.prefix(Self.maxTags - record.tags.count)
        }
    }

    mutating func remove(_ job: JobID, wasDelivered: Bool) {
        users[job] = nil
        guard let address = addresses.removeValue(forKey: job), let position = position(of: job, at: address),
            let kind = self[address]?.writes[position].kind
        else { return }
        edit(address, rechecksAdded: kind != .merge && kind != .other) { record in
            if position == record.writes.startIndex {
                record.writes.removeFirst()
            } else {
                record.writes.remove(at: position)
            }
        }
        if !wasDelivered || self[address]?.writes.count ?? 0 <= Self.refoldLimit { folds.remove(address) }
        guard var collection = collections.removeValue(forKey: address.collection), collection.writeCount > 1 else {
            return
        }
        collection.writeCount -= 1
        while let first = collection.order.first, !contains(first) { collection.order.removeFirst() }
        if collection.order.endIndex > 2 * collection.writeCount + 64 {
            collection.order = Array(collection.order).filter(contains)[...]
        }
        collections[address.collection] = collection
    }

    /// Removes a job that has created a record, and moves the writes that used its temporary id to the real one.
    mutating func remove(creator job: JobID, temporaryID: String, realID: String) {
        let affected = users[job] ?? []
        remove(job, wasDelivered: true)
        for user in affected {
            guard let address = addresses[user] else { continue }
            folds.remove(address)
            edit(address, rechecksAdded: false) { _ in }
            move(address, to: address.mapping { $0 == temporaryID ? realID : nil })
        }
    }

    /// Gives one identity's writes to another.
    mutating func transfer(from former: String, to owner: String) {
        for key in collections.keys.filter({ $0.owner == former }) {
            let newKey = CollectionKey(owner: owner, segments: key.segments)
            for id in collections[key].map({ Array($0.records.keys) }) ?? [] {
                move(RecordAddress(collection: key, id: id), to: RecordAddress(collection: newKey, id: id))
            }
        }
    }

    private mutating func move(_ old: RecordAddress, to new: RecordAddress) {
        guard old != new, let record = self[old] else { return }
        for write in record.writes {
            let own = users[write.id]
            remove(write.id, wasDelivered: false)
            add(write, at: new, tags: record.tags)
            users[write.id] = own
        }
    }

    /// Bulk cancelling goes newest first, and delivery oldest first.
    private func position(of job: JobID, at address: RecordAddress) -> Int? {
        guard let writes = self[address]?.writes else { return nil }
        return writes.first?.id == job ? writes.startIndex : writes.lastIndex { $0.id == job }
    }

    private mutating func edit(_ address: RecordAddress, rechecksAdded: Bool, _ change: (inout Record) -> Void) {
        // The values are taken out while they change, so that none is copied.
        guard var collection = collections.removeValue(forKey: address.collection) else { return }
        var record = collection.records.removeValue(forKey: address.id) ?? Record()
        change(&record)
        if rechecksAdded {
            let last = record.writes.last { $0.kind != .merge && $0.kind != .other }
            collection.added.remove(address.id)
            if let last, last.kind != .delete { collection.added.insert(address.id) }
        }
        if !record.writes.isEmpty { collection.records[address.id] = record }
        for name in Array(collection.indexes.keys) { collection.indexes[name]?.unindexed.insert(address.id) }
        collections[address.collection] = collection
    }

    // MARK: Folds

    /// The fold of a record's earlier writes, and the writes that have yet to be composed with it.
    mutating func unfolded(at address: RecordAddress) -> (change: RecordChange?, writes: ArraySlice<Write>) {
        guard let writes = self[address]?.writes else { return (nil, []) }
        let fold = folds.use(address)
        for position in writes.indices.reversed() {
            if writes[position].id.sequence <= fold?.lastSequence ?? 0 {
                return (fold?.change, writes[(position + 1)...])
            }
            if writes[position].kind != .merge, writes[position].kind != .other { return (nil, writes[position...]) }
        }
        return (fold?.change, writes)
    }

    /// Keeps the fold of all of a record's writes.
    mutating func setFold(_ change: RecordChange?, size: Int, at address: RecordAddress) {
        guard let last = self[address]?.writes.last else { return }
        folds.set(Fold(change: change, lastSequence: last.id.sequence), cost: size + 256, for: address)
        while folds.cost > Self.maxFoldBytes, let oldest = folds.oldest { folds.remove(oldest) }
    }

    // MARK: The records that a list may gain

    /// Up to `limit` records that must be passed to ``index(_:changedBy:in:)`` before ``candidates(for:in:)``.
    mutating func unindexed(for query: ListQuery, in key: CollectionKey, limit: Int) -> [String] {
        guard var collection = collections.removeValue(forKey: key) else { return [] }
        defer { collections[key] = collection }
        let names = Set(query.items.prefix(Self.maxIndexes).map(\.name))
        if names.union(collection.indexes.keys).count > Self.maxIndexes {
            collection.indexes = collection.indexes.filter { names.contains($0.key) }
        }
        for name in names where collection.indexes[name] == nil {
            collection.indexes[name] = MemberIndex(unindexed: Set(collection.records.keys))
        }
        return Array(Set(names.flatMap { collection.indexes[$0]?.unindexed.prefix(limit).map(\.self) ?? [] }))
    }

    mutating func index(_ id: String, changedBy change: RecordChange?, in key: CollectionKey) {
        let record = change?.applied(to: nil)
        for name in collections[key].map({ Array($0.indexes.keys) }) ?? [] {
            guard collections[key]?.indexes[name]?.unindexed.remove(id) != nil else { continue }
            // An empty set keeps its capacity, which each later read would walk through.
            if collections[key]?.indexes[name]?.unindexed.isEmpty == true {
                collections[key]?.indexes[name]?.unindexed = []
            }
            guard let value = record.flatMap({ ListQuery.text(ofMember: name, in: $0) }) else { continue }
            if change?.isComplete == true {
                collections[key]?.indexes[name]?.whole[value, default: []].insert(id)
            } else {
                collections[key]?.indexes[name]?.patched[value, default: []].insert(id)
            }
        }
    }

    /// The records that pending writes may bring into a list. Each has yet to be tested against the query.
    func candidates(for query: ListQuery, in key: CollectionKey) -> Set<String> {
        guard let collection = collections[key] else { return [] }
        guard !query.items.isEmpty else { return collection.added }
        let items = query.items.prefix(Self.maxIndexes)
        let rarest = items.map { collection.indexes[$0.name]?.whole[$0.value] ?? [] }.min { $0.count < $1.count } ?? []
        return items.reduce(rarest) { $0.union(collection.indexes[$1.name]?.patched[$1.value] ?? []) }
            .filter { collection.records[$0] != nil }
    }
}
