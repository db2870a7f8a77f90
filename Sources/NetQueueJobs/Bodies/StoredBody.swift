import FoundationEssentials
import NetQueueSystem

/// Where a body is kept, and how to tell that it is intact.
package struct StoredBody: Equatable, Sendable {
    package enum Place: Equatable, Sendable {
        /// In the ``Payload``.
        case inline
        case spooled(name: String)
        /// No longer kept. Its size and digest still let a repeated key be checked.
        case dropped
    }

    /// The largest body that is stored with its job. Anything larger goes to the ``Spool``.
    package static let inlineLimit = 64 << 10
    static let empty = StoredBody(inline: Data())
    static let dropped = StoredBody(size: 0, digest: Digest(high: 0, low: 0), place: .dropped)

    package var size: Int
    package var digest: Digest
    package var place: Place

    package var spooledName: String? {
        if case .spooled(let name) = place { name } else { nil }
    }
}

extension StoredBody {
    package init(inline data: Data) { self.init(size: data.count, digest: Digest(of: data), place: .inline) }

    init(from reader: inout RecordReader) throws {
        size = try reader.int()
        digest = try reader.digest()
        place = try reader.bool() ? .dropped : try reader.optionalString().map(Place.spooled) ?? .inline
    }

    func write(to writer: inout RecordWriter) {
        writer.write(size)
        writer.write(digest)
        writer.write(place == .dropped)
        if place != .dropped { writer.write(optional: spooledName) }
    }
}

extension QueuedJob {
    /// The spooled bodies that belong to the job.
    package var spooledNames: [String] {
        switch (body.spooledName, response?.body.spooledName) {
        case (nil, nil): []
        case (let request, let response): [request, response].compactMap(\.self)
        }
    }
}
