import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// What a write means to its collection. A queued write keeps this in its `record` option, so that the ledger can index
/// a backlog without reading any request.
struct RecordWrite: Sendable {
    /// The raw values are stored.
    enum Kind: String, Sendable {
        case create, replace, merge, delete
        /// A write whose effect is not known, such as a form or a JSON Patch. It is counted, and not applied.
        case other
    }

    /// Whose write it is; see ``Gateway/owner(of:by:)``.
    var owner: String
    var kind: Kind
    /// The id in the body of a POST that has its own.
    var ownID: String?
    /// The `ETag` that the record had for the caller when it wrote.
    var baseTag: String?

    /// `record` is the one in the body, if that is JSON.
    init(_ method: HTTPMethod, at address: RecordAddress, record: JSON?, settings: CollectionSettings) {
        owner = address.collection.owner
        switch method {
        case .post where address.isList && record != nil: kind = .create
        case .put where !address.isList && record != nil: kind = .replace
        case .patch where !address.isList && record != nil: kind = .merge
        case .delete where !address.isList: kind = .delete
        default: kind = .other
        }
        if kind == .create, let record, !settings.lacksID(record), let id = settings.id(of: record) {
            if id.utf8.count <= Limits.name { ownID = id } else { kind = .other }
        }
    }

    init?(of job: QueuedJob) {
        guard let text = job.options.record, let json = try? JSON(parsing: text), let owner = json["owner"].string,
            let kind = json["kind"].string.flatMap(Kind.init)
        else { return nil }
        self.owner = owner
        self.kind = kind
        ownID = json["id"].string
        baseTag = json["tag"].string
    }

    var text: String {
        var json: JSON = ["owner": .string(owner), "kind": .string(kind.rawValue)]
        if let ownID { json["id"] = .string(ownID) }
        if let baseTag, baseTag.utf8.count <= Limits.name { json["tag"] = .string(baseTag) }
        return json.description
    }

    var needsTemporaryID: Bool { kind == .create && ownID == nil }

    /// What the request does to the record `id`.
    func change(with record: JSON?, id: String, settings: CollectionSettings) -> RecordChange? {
        switch kind {
        case .create, .replace: record.map { .set(settings.identifying($0, as: id)) }
        case .merge: record.map(RecordChange.init(mergePatch:))
        case .delete: .remove
        case .other: nil
        }
    }

    /// The same once the server has answered. The server's record counts if it is whole, since it has the members that
    /// the server made. Some servers answer with only an id or the changed members, and those are added.
    func change(with record: JSON?, answer: JSON?, id: String, settings: CollectionSettings) -> RecordChange? {
        let requested = change(with: record, id: id, settings: settings)
        guard kind != .delete, let answer, settings.id(of: answer) == id, let members = answer.object else {
            return requested
        }
        let sent = (record?.object ?? [:]).filter { $0.key != settings.id && !$0.value.isNull }.keys
        let kept = sent.count { members[$0] != nil }
        let isWhole = kind == .merge || kind == .other ? kept == sent.count && members.count > kept + 1 : kept > 0
        return isWhole ? .set(answer) : requested.followed(by: .merge(members.mapValues(RecordChange.set)))
    }
}
