import NetQueueCore

/// A route's `collection`: where the records and their ids are in the JSON of a REST collection.
package struct CollectionSettings: Equatable, Sendable {
    package enum IDType: CaseIterable, Sendable {
        case string, integer
    }

    /// The largest body of a write that is applied to reads.
    static let recordLimit = 4 << 20
    /// The largest body of a read that writes are applied to.
    static let replyLimit = 16 << 20

    /// The member that identifies a record.
    package var id = "id"
    package var idType = IDType.string
    /// A JSON Pointer to the array in a list.
    package var items = ""
    /// A JSON Pointer to the record in any other body.
    package var record = ""

    package init() {}

    /// The pointer to the id in the response to a POST.
    var idPointer: String {
        let escaped = id.fields(separatedBy: "~").joined(separator: "~0").fields(separatedBy: "/")
        return record + "/" + escaped.joined(separator: "~1")
    }

    /// A record's id as it stands in a path.
    func id(of record: JSON) -> String? { record[id].idText }

    func record(in document: JSON) -> JSON? {
        document.value(atPointer: record).flatMap { $0.object == nil ? nil : $0 }
    }

    /// Whether a caller has left a record's id to the server. Forms say so with "", and typed clients with 0.
    func lacksID(_ record: JSON) -> Bool { [.null, "", 0].contains(record[id]) }

    /// The record with this id, unless it has one.
    func identifying(_ record: JSON, as text: String) -> JSON {
        guard lacksID(record) else { return record }
        var record = record
        record[id] = idValue(text)
        return record
    }

    func idValue(_ text: String) -> JSON {
        guard idType == .integer, let number = Int(text), String(number) == text else { return .string(text) }
        return JSON(number)
    }

    /// What a change makes of a record, or nil if it leaves none. The id keeps the type that the server gave it.
    func applying(_ change: RecordChange, to old: JSON?) -> JSON? {
        guard old != nil || change.isComplete, var new = change.applied(to: old) else { return nil }
        if let old, id(of: new) == nil || id(of: new) == id(of: old) { new[id] = old[id] }
        return new
    }
}

/// One identity's view of one collection. A route with `*` describes many collections.
struct CollectionKey: Hashable, Sendable {
    var owner: String
    var segments: [String]

    var path: String { "/" + segments.map { $0.utf8.percentEncoded() }.joined(separator: "/") }
}

/// A record of a collection, or its list.
struct RecordAddress: Hashable, Sendable {
    var collection: CollectionKey
    /// Empty for the list.
    var id: String

    var isList: Bool { id.isEmpty }

    /// The address with each segment and the id replaced, where `transform` has a replacement.
    func mapping(_ transform: (String) -> String?) -> RecordAddress {
        var mapped = self
        mapped.collection.segments = collection.segments.map { transform($0) ?? $0 }
        mapped.id = transform(id) ?? id
        return mapped
    }
}

extension GatewaySettings {
    /// The collection that covers a target: one whose route's path is the target's, or the target's less an id.
    func collection(at target: String, owner: String = "") -> (settings: CollectionSettings, address: RecordAddress)? {
        guard let route = routes.longestMatch(for: target), let settings = route.collection else { return nil }
        let segments = PathPrefix.segments(of: target).map { String(decoding: $0, as: UTF8.self) }
        let depth = route.path.segmentCount
        guard segments.count <= depth + 1 else { return nil }
        let key = CollectionKey(owner: owner, segments: Array(segments.prefix(depth)))
        return (settings, RecordAddress(collection: key, id: segments.dropFirst(depth).first ?? ""))
    }
}

extension JSON {
    /// The value as an id in a path, if it can be one.
    var idText: String? {
        if case .number(let number) = self { number.text } else { string?.isEmpty == false ? string : nil }
    }
}
