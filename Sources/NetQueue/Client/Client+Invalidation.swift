import FoundationEssentials

/// Says what a write makes stale besides its own URL: a path, with any query, and every path beneath it.
///
///     Request<Todo>(.patch, "todos/\(id)") {
///         Body.json(["done": true])
///         Invalidates("todos")
///     }
///
/// It applies when the write succeeds, or when its queued job is delivered. The stored copies are then kept for offline
/// use only, and ``Client/updates(of:)`` fetches again. Those of the client and of the request add up.
public struct Invalidates: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Names paths, which are relative to the base URL as a request's are. A query in one is ignored.
    public init(_ paths: RequestPath...) { parts = .change { $0.stalePaths += paths } }
}

extension Client {
    /// Marks the copies of a path, and of every path beneath it, as out of date. They are kept for offline use only.
    public func outdateCopies(under path: RequestPath) async throws {
        await changeTarget.apply([ResourceChange(under: try settings.prefix(for: path))])
    }

    /// Drops the copies of a path, with any query, and of every path beneath it.
    public func removeCopies(under path: RequestPath) async throws {
        guard path.description.cut(at: "?") == nil else {
            throw RequestError(.invalidRequest, "copies are removed whatever their query, so give a path without one")
        }
        await changeTarget.apply([ResourceChange(under: try settings.prefix(for: path), isRemoval: true)])
    }

    var changeTarget: ChangeTarget { ChangeTarget(cache: settings.pipeline.steps.cache, fallback: observers.watchers) }
}

/// Where a client's changes go: to its cache, which tells the watchers of every client that shares it, or else
/// straight to the watchers of the client and its copies.
struct ChangeTarget: Sendable {
    let cache: ResponseCache?
    let watchers: ResourceWatchers

    init(cache: ResponseCache?, fallback: ResourceWatchers) {
        self.cache = cache
        watchers = cache?.watchers ?? fallback
    }

    func apply(_ changes: [ResourceChange]) async {
        guard let cache else { return watchers.notify(of: changes) }
        await cache.apply(changes)
    }

    /// Applies changes that went unnoticed when they happened. A copy or a sequence that is newer is not affected.
    func apply(past changes: [ResourceChange: Date]) async {
        await cache?.apply(past: changes)
        watchers.notify(past: changes)
    }
}

extension RequestSettings {
    /// The URL that covers a path and all beneath it. A placeholder's value is not known, so it ends before one.
    func prefix(for path: RequestPath) throws -> RawURL {
        do {
            return try path.url(under: base, version: version, query: "").knownPrefix
        } catch {
            throw RequestError.buildFailure(error)
        }
    }
}

extension WriteEffects {
    /// The form that is stored with a job: the statuses, and then the URLs, separated by spaces.
    var text: String { (successStatuses.map(String.init) + stalePaths.map(\.description)).joined(separator: " ") }

    convenience init?(text: String) {
        let words = text.fields(separatedBy: " ")
        self.init(stalePaths: words.compactMap { try? RawURL($0) }, successStatuses: words.compactMap { Int($0) })
    }
}
