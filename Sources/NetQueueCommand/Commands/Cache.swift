import FoundationEssentials
import NetQueueCore
import NetQueueWire

extension Command {
    static let cacheList = Command(
        name: "cache list", summary: "List cached responses, and which are usable offline",
        details: ["With --json, each entry is one line."]
    ) { arguments in
        var cursor: String?
        var listing = PagedListing(isJSON: arguments.wantsJSON)
        repeat {
            let page = try await arguments.daemon.cacheEntries(cursor: cursor)
            try listing.print(page, key: "entries") { table(of: $0.entries, now: Date()) }
            cursor = page.value.next
        } while cursor != nil
        listing.noteIfEmpty("The cache is empty.")
    }

    static let cacheClear = Command(
        name: "cache clear", operands: .optional("TARGET"), summary: "Empty the cache, or drop one target from it"
    ) { arguments in
        let reply = try await arguments.daemon.clearCache(arguments.operands.first.map { try CurlTarget($0).target })
        try arguments.print(reply) { ["Dropped \($0.changed.pluralized("cached response"))."] }
    }

    private static func table(of entries: [CachePage.Entry], now: Date) -> TextTable {
        TextTable(
            columns: [
                .init(title: "STATE"), .init(title: "OFFLINE"), .init(title: "STATUS", dropOrder: 3),
                .init(title: "SIZE", isNumeric: true, dropOrder: 2),
                .init(title: "AGE", isNumeric: true, dropOrder: 1), .init(title: "IDENTITY", shrinksTo: 8),
                .init(title: "URL", shrinksTo: 28, holdsURLs: true),
            ],
            rows: entries.map { entry in
                [
                    entry.fresh ? TextLine("fresh", .good) : TextLine("stale", .warning),
                    entry.usableOffline ? TextLine("usable") : TextLine("no", .bad), TextLine(String(entry.status)),
                    TextLine(entry.size.asByteSize), TextLine(entry.storedAt.elapsed(until: now)),
                    TextLine(entry.identity ?? ""), TextLine(entry.url),
                ]
            })
    }
}
