import FoundationEssentials
import NetQueueWire

extension Command {
    static let cacheList = Command(
        name: "cache list", summary: "List cached responses, and which are usable offline",
        details: ["With --json, each entry is one line."]
    ) { arguments in
        var cursor: String?
        var table = PagedGrid(width: Output.standard.size?.columns)
        repeat {
            let page = try await arguments.daemon.cacheEntries(cursor: cursor)
            if arguments.wantsJSON {
                try arguments.printLines(of: "entries", in: page)
            } else {
                try Output.standard.print(table.lines(of: page.value.grid(now: Date())))
            }
            cursor = page.value.next
        } while cursor != nil
        if table.isEmpty, !arguments.wantsJSON { Output.error.note("The cache is empty.") }
        return .done
    }

    static let cacheClear = Command(
        name: "cache clear", operands: .optional("TARGET"), summary: "Empty the cache, or drop one target from it"
    ) { arguments in
        let reply = try await arguments.daemon.clearCache(arguments.operands.first.map { try CurlTarget($0).target })
        try arguments.print(reply) { ["Dropped \($0.changed.of("cached response"))."] }
        return .done
    }
}
