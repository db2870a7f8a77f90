import NetQueueCore

/// Changes that a retry makes to a job.
package struct JobEdit: Sendable {
    package var base: JobTarget.Base?
    package var path: String?
    /// Each replaces the headers of its name.
    package var headers: [Header] = []
    package var removedHeaders: [Header.Name] = []
    package var credential: String?
    /// Whether each job gets a fresh idempotency key, so that the server takes it for a new request.
    package var renewsKey = false

    package init() {}

    var isEmpty: Bool {
        base == nil && path == nil && headers.isEmpty && removedHeaders.isEmpty && credential == nil && !renewsKey
    }

    /// Where a job goes after the edit. Without a new path, the server that it moves to sees the path that the old
    /// one would have seen; from one upstream to another, the part under the upstream's `url` is kept.
    func target(from old: JobTarget, settings: QueueSettings) -> JobTarget {
        var new = JobTarget(base: base ?? old.base, path: path ?? old.path)
        guard path == nil else { return new }
        switch (old.base, new.base) {
        case (.upstream(let name), .origin):
            new.path = settings.upstreams[name]?.url(for: old.path).target ?? old.path
        case (.origin, .upstream(let name)):
            let root = settings.upstreams[name]?.url(for: "/").target.utf8 ?? "/".utf8
            if old.path.utf8.starts(with: root) {
                new.path = String(decoding: old.path.utf8.dropFirst(root.count - 1), as: UTF8.self)
            }
        default:
            break
        }
        return new
    }

    func validate(settings: QueueSettings) throws {
        if case .upstream(let name) = base { _ = try settings.upstream(named: name) }
        if let path { try RawURL.validate(target: path) }
        guard path?.utf8.count ?? 0 <= Limits.target else {
            throw QueueError.tooLarge("the target is longer than the limit of \(Limits.target.asByteSize)")
        }
        for header in headers { try header.validate() }
        for name in headers.map(\.name) + removedHeaders
        where name.isSetByQueue || name.hasPrefix(JobOption.headerPrefix) || Header.Name.hopByHop.contains(name) {
            throw InputError("a retry cannot change the header \(name.rawValue.quoted)")
        }
    }
}
