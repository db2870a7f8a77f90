import NetQueueCore

/// The servers that have answered HTTP/2 with `HTTP_1_1_REQUIRED`. When there are too many, the oldest is forgotten.
struct HTTP1Origins {
    private static let most = 1024
    /// Confined to the loop's thread. It outlives a pool, since a change of network does not change the servers.
    nonisolated(unsafe) static var shared = HTTP1Origins()

    private var members: Set<Origin> = []
    private var oldestFirst: [Origin] = []

    func contains(_ origin: Origin) -> Bool { members.contains(origin) }

    mutating func insert(_ origin: Origin) {
        guard members.insert(origin).inserted else { return }
        oldestFirst.append(origin)
        if oldestFirst.count > Self.most { members.remove(oldestFirst.removeFirst()) }
    }
}
