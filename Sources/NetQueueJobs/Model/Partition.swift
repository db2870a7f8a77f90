import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The jobs that can go, or must wait, together: those with one target base, one group and one identity, and that
/// may use the same links.
///
/// A store finds due jobs by partition. The configuration decides which ``Destination`` a partition leads to, so a
/// backlog follows a changed `url`. It is immutable, and a class only so that copying a job is cheap.
package final class Partition: Hashable, Sendable {
    package typealias ID = Int
    private static let format = 1

    package let base: JobTarget.Base
    /// The upstream that is named, or that a plain URL lay under when it was accepted.
    package let upstream: String?
    package let group: String?
    package let identity: Identity?
    /// A hash of all the above, never 0, whose last two bits are the ``linkUse``.
    /// It only orders work: a job is routed by the partition in its own record.
    package let id: ID
    /// A hash of the base, the group and the identity's name, within which keys and replace tags are unique.
    /// The manual calls this a job's scope.
    package let keyspace: Int

    package init(
        base: JobTarget.Base, upstream: String? = nil, group: String? = nil, identity: Identity? = nil,
        linkUse: LinkUse = .withinBudget
    ) {
        func hash(_ first: String, _ second: String?, _ third: String?) -> Int {
            var writer = RecordWriter(version: 1)
            writer.write(first)
            writer.write(optional: second)
            writer.write(optional: third)
            return Int(truncatingIfNeeded: writer.digest.high | 1)
        }
        self.base = base
        self.upstream = upstream
        self.group = group
        self.identity = identity
        keyspace = hash(base.description, group, identity?.name)
        let odd =
            upstream == nil && identity == nil ? keyspace : hash(String(keyspace), upstream, identity?.incarnation)
        id =
            switch linkUse {
            case .withinBudget: odd
            case .unmeteredOnly: odd & ~0b11 | 0b100
            case .always: odd & ~0b11 | 0b10
            }
    }

    /// The links that its jobs may use. Release 0.1.0 made only odd ids, so keeping this in the id changes no format.
    package var linkUse: LinkUse { id & 1 == 1 ? .withinBudget : id & 0b10 == 0 ? .unmeteredOnly : .always }

    func with(_ linkUse: LinkUse) -> Partition {
        Partition(base: base, upstream: upstream, group: group, identity: identity, linkUse: linkUse)
    }

    /// Whether these parts would make this same partition. Strings are compared by their bytes, as the hash is, because
    /// Swift's `==` also equates different Unicode spellings.
    func isMade(of base: JobTarget.Base, upstream: String?, group: String?, identity: Identity?) -> Bool {
        func areSame(_ left: String?, _ right: String?) -> Bool {
            guard let left, let right else { return left == nil && right == nil }
            return left.hasSameBytes(as: right)
        }
        guard self.base == base, self.upstream == upstream, self.identity == identity else { return false }
        if case .origin(let old) = self.base, case .origin(let new) = base, !areSame(old.host, new.host) {
            return false
        }
        return areSame(self.group, group) && areSame(self.identity?.name, identity?.name)
    }

    package static func == (left: Partition, right: Partition) -> Bool { left.id == right.id }
    package func hash(into hasher: inout Hasher) { hasher.combine(id) }

    package init(from reader: inout RecordReader) throws {
        id = try reader.int()
        keyspace = try reader.int()
        let name = try reader.string()
        if let port = try reader.optionalInt() {
            base = .origin(Origin(isSecure: try reader.bool(), host: name, port: port))
        } else {
            base = .upstream(name)
        }
        upstream = try reader.optionalString()
        group = try reader.optionalString()
        identity = try reader.optionalString().map { Identity(name: $0, incarnation: try reader.optionalString()) }
    }

    package func write(to writer: inout RecordWriter) {
        writer.write(id)
        writer.write(keyspace)
        switch base {
        case .origin(let origin):
            writer.write(origin.host)
            writer.write(optional: origin.port)
            writer.write(origin.isSecure)
        case .upstream(let name):
            writer.write(name)
            writer.write(optional: Int?.none)
        }
        writer.write(optional: upstream)
        writer.write(optional: group)
        writer.write(optional: identity?.name)
        if let identity { writer.write(optional: identity.incarnation) }
    }

    /// Its record for storing outside a job, as with its counts.
    package var record: Data {
        var writer = RecordWriter(version: Self.format)
        write(to: &writer)
        return writer.checkedData
    }

    package convenience init(record: Data) throws {
        var reader = try RecordReader(checked: record, version: Self.format)
        try self.init(from: &reader)
    }
}
