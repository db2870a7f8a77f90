import NetQueueCore

/// The query of a list, read as a filter: each item that is not ignored must equal the member that it names.
struct ListQuery: Sendable {
    let items: [(name: String, value: String)]
    /// The target without the ignored items.
    let target: String

    init(of target: String, ignoring ignored: [String]) {
        let (path, query) = target.cut(at: "?") ?? (target, "")
        let kept = query.fields(separatedBy: "&").filter {
            !$0.isEmpty && !ignored.contains(($0.cut(at: "=")?.before ?? $0).formDecoded)
        }
        items = kept.map { $0.cut(at: "=") ?? ($0, "") }.map { ($0.formDecoded, $1.formDecoded) }
        self.target = kept.isEmpty ? path : path + "?" + kept.joined(separator: "&")
    }

    /// A member as a query would write it. Nil for an array, an object or a member that is not there.
    static func text(ofMember name: String, in record: JSON) -> String? {
        guard let value = record.object?[name], value.array == nil, value.object == nil else { return nil }
        return value.string ?? value.description
    }

    func admits(_ record: JSON) -> Bool { items.allSatisfy { Self.text(ofMember: $0.name, in: record) == $0.value } }

    /// Whether a record was in the list for the value of a member, and no longer has a value that the query asks for.
    /// An item that the old record did not equal, such as a page number, is no filter that can be judged here.
    func expels(_ old: JSON, changedTo new: JSON) -> Bool {
        func matches(_ record: JSON, on name: String) -> Bool {
            items.contains { $0.name == name && $0.value == Self.text(ofMember: name, in: record) }
        }
        return items.contains { matches(old, on: $0.name) && !matches(new, on: $0.name) }
    }
}
