import NetQueueSystem

/// What daemons take turns at, each with one of PostgreSQL's advisory locks.
enum Lock: Hashable {
    case migration
    case storage
    /// Shared by transactions that take the narrower locks below, and held alone by one that has lost a race.
    case queue
    case sweep
    case lane(String)
    case key(String, keyspace: Int)
    case tag(String, keyspace: Int)
    case note(String)

    /// Daemons of every version must agree on this number.
    var id: Int {
        let name =
            switch self {
            case .migration: "migration"
            case .storage: "storage"
            case .queue: "queue"
            case .sweep: "sweep"
            case .lane(let lane): "lane \(lane)"
            case .key(let key, let keyspace): "key \(keyspace) \(key)"
            case .tag(let tag, let keyspace): "tag \(keyspace) \(tag)"
            case .note(let name): "note \(name)"
            }
        return Int(truncatingIfNeeded: Digest(of: "netqueue \(name)".bytes).high)
    }
}
