import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueJobs

/// What a gateway remembers of the writes that its server has accepted, whether they were queued or sent at once. It is
/// kept with the cache, in ``RecentWrites``, since it corrects copies that are older than those writes.
struct SettledRecords: Sendable {
    /// The result of the latest writes to one record.
    struct Record: Sendable {
        private static let maxSteps = 8

        /// What the writes did, oldest first. Each has a stamp, since a copy may be newer than some of them.
        fileprivate(set) var steps: [(stamp: Int, change: RecordChange)] = []
        var entityTag: String?
        /// The tags that a caller may still hold because it never saw the server's answers to its queued writes.
        var supersededTags: [String] = []
        /// The stamps of the first and the latest POST or PUT, or 0.
        var firstAdded = 0
        var lastAdded = 0

        var change: RecordChange? { steps.reduce(nil) { $0.followed(by: $1.change) } }

        mutating func append(_ change: RecordChange, stamp: Int) {
            if change.isComplete { steps = [] }
            steps.append((stamp, change))
            guard steps.count > Self.maxSteps else { return }
            let oldest = steps.removeFirst()
            steps[0].change = oldest.change.followed(by: steps[0].change)
        }
    }

    typealias Position = (time: QueueTime, sequence: Int)

    private static let maxListTargets = 4

    let recent: RecentWrites
    let upstream: Upstream
    /// False if the gateway's cache is off. Then no record goes to disk.
    let isStored: Bool

    // MARK: Records

    /// What was written to a record after a copy with this stamp was requested. Nil if nothing was.
    func record(at address: RecordAddress, since stamp: Int = 0) -> Record? {
        guard let entry = recent.entry(address.id, in: scope("records", address.collection)), entry.stamp > stamp,
            let json = try? JSON(parsing: entry.value)
        else { return nil }
        let steps = (json["steps"].array ?? []).map { (stamp: $0[0].int ?? 0, change: RecordChange(json: $0[1])) }
        return Record(
            steps: steps.filter { $0.stamp > stamp }, entityTag: json["tag"].string,
            supersededTags: json["superseded"].array?.compactMap(\.string) ?? [], firstAdded: json["first"].int ?? 0,
            lastAdded: json["last"].int ?? 0)
    }

    /// The ids of the records that were written after a copy with this stamp was fetched.
    func ids(in key: CollectionKey, since stamp: Int, limit: Int = .max) -> [String] {
        recent.names(in: scope("records", key), after: stamp, limit: limit)
    }

    /// With `isNewWrite` false, only the tags have changed, and the entry keeps its stamp.
    func save(_ record: Record, at address: RecordAddress, identity: String?, isNewWrite: Bool = true) async {
        var json: JSON = ["first": JSON(record.firstAdded), "last": JSON(record.lastAdded)]
        json["steps"] = .array(record.steps.map { [JSON($0.stamp), $0.change.json] })
        if let tag = record.entityTag { json["tag"] = .string(tag) }
        if !record.supersededTags.isEmpty { json["superseded"] = .array(record.supersededTags.map(JSON.string)) }
        var entry = RecentWrites.Entry(address.id, in: scope("records", address.collection), value: json.encoded())
        entry.url = upstream.url(for: address.collection.path + "/" + address.id.utf8.percentEncoded())
        entry.identity = identity
        await recent.save(entry, keepingStamp: !isNewWrite, isStored: isStored)
    }

    /// Gives one identity's entries to another.
    func transfer(from former: String, to owner: String) async {
        await recent.move(fromScopesStarting: prefix(former), to: prefix(owner), isStored: isStored)
    }

    // MARK: The real ids behind temporary ones. They outlast the job, and a `cache clear`.

    func realID(of temporaryID: String) -> (id: JSON, credential: String?)? {
        let json = recent.entry(temporaryID, in: upstream.name + " ids").flatMap { try? JSON(parsing: $0.value) }
        return json.map { ($0["id"], $0["credential"].string) }
    }

    func save(realID: JSON, of temporaryID: String, credential: String?) async {
        let json: JSON = ["id": realID, "credential": credential.map(JSON.string) ?? .null]
        await recent.save(.init(temporaryID, in: upstream.name + " ids", value: json.encoded()), isStored: true)
    }

    // MARK: The lists that an identity has read, whose copies may hold a record that has no copy of its own.

    /// Newest first.
    func listTargets(of key: CollectionKey) -> [String] {
        let json = recent.entry("", in: scope("lists", key)).flatMap { try? JSON(parsing: $0.value) }
        return json?.array?.compactMap(\.string) ?? []
    }

    func remember(listTarget target: String, of key: CollectionKey, identity: String?) async {
        let known = listTargets(of: key)
        guard isStored, !known.contains(target) else { return }
        let targets = JSON.array(([target] + known).prefix(Self.maxListTargets).map(JSON.string))
        var entry = RecentWrites.Entry("", in: scope("lists", key), value: targets.encoded())
        entry.url = upstream.url(for: key.path)
        entry.identity = identity
        await recent.save(entry, isStored: true)
    }

    // MARK: How far the delivered jobs have been taken in, so that a start can catch up after a crash.

    var position: Position? {
        let json = recent.entry("", in: upstream.name + " position").flatMap { try? JSON(parsing: $0.value) }
        guard let time = json?[0].int, let sequence = json?[1].int else { return nil }
        return (QueueTime(microseconds: time), sequence)
    }

    func advance(to position: Position) async {
        if let known = self.position, known >= position { return }
        let json: JSON = [JSON(position.time.microseconds), JSON(position.sequence)]
        await recent.save(.init("", in: upstream.name + " position", value: json.encoded()), isStored: isStored)
    }

    private func prefix(_ owner: String) -> String { "\(upstream.name) \(owner.utf8.percentEncoded()) " }
    private func scope(_ kind: String, _ key: CollectionKey) -> String { "\(prefix(key.owner))\(kind) \(key.path)" }
}
