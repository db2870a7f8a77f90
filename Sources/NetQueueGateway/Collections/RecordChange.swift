import NetQueueCore

/// What a write does to a record or to one of its members. Any number of writes compose into one change, which is no
/// larger than the members that they touch. Merge patches alone do not compose, since one cannot say "replace".
package indirect enum RecordChange: Equatable, Sendable {
    case set(JSON)
    case remove
    case merge([String: RecordChange])

    /// Reads a JSON Merge Patch (RFC 7396).
    package init(mergePatch patch: JSON) {
        switch patch {
        case .null: self = .remove
        case .object(let members): self = .merge(members.mapValues(RecordChange.init(mergePatch:)))
        default: self = .set(patch)
        }
    }

    /// Whether its result is known without the old value.
    var isComplete: Bool {
        if case .merge = self { false } else { true }
    }

    package func applied(to old: JSON?) -> JSON? {
        switch self {
        case .set(let value):
            return value
        case .remove:
            return nil
        case .merge(let changes):
            var members = old?.object ?? [:]
            for (name, change) in changes { members[name] = change.applied(to: members[name]) }
            return .object(members)
        }
    }

    /// This change to a record, and then `next`. A patch does not bring back a record that was deleted.
    package func followed(by next: RecordChange) -> RecordChange {
        self == .remove && !next.isComplete ? .remove : composed(with: next)
    }

    private func composed(with next: RecordChange) -> RecordChange {
        guard case .merge(let later) = next else { return next }
        guard case .merge(let earlier) = self else {
            return next.applied(to: applied(to: nil)).map(Self.set) ?? .remove
        }
        return .merge(earlier.merging(later) { $0.composed(with: $1) })
    }

    /// Its stored form: null, an object of changes, or an array around a value.
    package var json: JSON {
        switch self {
        case .set(let value): [value]
        case .remove: .null
        case .merge(let changes): .object(changes.mapValues(\.json))
        }
    }

    package init(json: JSON) {
        switch json {
        case .array: self = .set(json[0])
        case .object(let members): self = .merge(members.mapValues(RecordChange.init(json:)))
        default: self = .remove
        }
    }
}

extension RecordChange? {
    func followed(by next: RecordChange?) -> RecordChange? { next.map { self?.followed(by: $0) ?? $0 } ?? self }
}
