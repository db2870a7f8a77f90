import NetQueueSystem

extension CacheStore {
    /// Replaces or removes one response, unless it has gone meanwhile.
    func replace(_ copy: Copy, with response: StoredResponse?, ticket: FetchTickets.Ticket? = nil) async {
        await modify(copy.key) { record in
            guard ticket?.isValid != false,
                let position = record?.variants.firstIndex(where: { $0.id == copy.stored.id })
            else { return false }
            record?.variants.remove(at: position)
            if let response { record?.variants.insert(response, at: 0) }
            return true
        }
    }

    /// Ends the use of what every identity has for a URL (RFC 9111, section 4.4).
    func invalidate(resource: Digest) async {
        tickets.void(resource)
        for key in await keys(of: resource) { await invalidate(key) }
    }

    /// Removes a record's responses. Those that are kept for offline use stay, for that use alone.
    func invalidate(_ key: CacheKey) async {
        await modify(key) { record in
            // A record that cannot be read now must not be found later.
            guard let variants = record?.variants else { return true }
            record?.variants = variants.filter(\.isKeptForOffline).map { stored in
                var stored = stored
                stored.isUnvalidated = true
                return stored
            }
            return !variants.allSatisfy { $0.isKeptForOffline && $0.isUnvalidated }
        }
    }
}
