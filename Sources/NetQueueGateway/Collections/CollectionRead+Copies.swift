import NetQueueCache
import NetQueueCore
import NetQueueHTTPServer
import NetQueueSystem

// Finding a record among the caller's stored copies, without the network.
extension CollectionRead {
    /// A record as the server last gave it.
    struct Base: Sendable {
        var record: JSON?
        /// The body around it, if it came from a copy of its own.
        var document: JSON?
        var entityTag: String?
        var stamp = 0
    }

    /// A record from its own copy.
    func storedRecord(at path: String) async -> Base? {
        guard let copy = await storedCopy(at: path), let document = copy.document,
            let record = settings.record(in: document)
        else { return nil }
        return Base(
            record: record, document: document, entityTag: copy.response.headers[.eTag], stamp: copy.response.writeStamp
        )
    }

    /// Those of the records that are in a copy of the collection's list, each from the newest such copy.
    func records(_ wanted: Set<String>) async -> [String: Base] {
        guard !wanted.isEmpty else { return [:] }
        let path = address.collection.path
        var found: [String: (base: Base, age: Duration)] = [:]
        for target in [path, path + "/"] + ledger.settled.listTargets(of: address.collection) {
            guard let copy = await storedCopy(at: target),
                let items = copy.document?.value(atPointer: settings.items)?.array
            else { continue }
            let age = copy.response.age ?? .zero
            let stamp = copy.response.writeStamp
            for item in items {
                guard let id = settings.id(of: item), wanted.contains(id) else { continue }
                if let known = found[id], (known.base.stamp, age) >= (stamp, known.age) { continue }
                found[id] = (Base(record: item, stamp: stamp), age)
            }
        }
        return found.mapValues(\.base)
    }

    private func storedCopy(at target: String) async -> Copy? {
        guard gateway.settings.cache != .off else { return nil }
        var read = request
        read.method = .get
        read.target = target
        read.body = .empty
        guard var lookup = try? gateway.upstreamRequest(for: read, from: caller) else { return nil }
        lookup.headers.removeAll { $0.name.hasPrefix("If-") || $0.name == .range || $0.name == .cacheControl }
        lookup.cachePolicy = .offline
        // A write does not have the `Accept` or the `Origin` of the read that fetched the copy.
        lookup.cacheRules.acceptsAnyVariant = true
        guard let response = try? await gateway.relay.send(lookup), response.status == 200 else { return nil }
        return await copy(of: response)
    }
}
