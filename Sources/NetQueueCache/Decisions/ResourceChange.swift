import FoundationEssentials
import NetQueueCore
import Synchronization

/// The news that a URL has changed on its server, so that its copies are out of date.
package struct ResourceChange: Hashable, Sendable {
    package let url: RawURL
    /// Whether it also covers the URL's path with any query, and every path beneath it.
    package let coversDescendants: Bool
    /// Whether the resource is gone, so that its copies are of no use even offline.
    package let isRemoval: Bool

    package init(of url: RawURL, isRemoval: Bool = false) {
        self.url = url
        coversDescendants = false
        self.isRemoval = isRemoval
    }

    package init(under url: RawURL, isRemoval: Bool = false) {
        self.url = url
        coversDescendants = true
        self.isRemoval = isRemoval
    }

    package func covers(_ other: RawURL) -> Bool { coversDescendants ? other.isUnder(url) : other == url }
}

extension RawRequest {
    /// What this request has changed, given its response. Nothing, unless it is a write that succeeded.
    package func changes(given response: RawResponse) -> [ResourceChange] {
        let isSuccess =
            (200..<400).contains(response.status) || response.rule?.means == .delivered
            || writeEffects?.successStatuses.contains(response.status) == true
        guard !method.isSafe || cacheRules.isWrite, isSuccess, !suspectsPortal(response) else { return [] }
        return changes(answeredWith: response.headers)
    }

    /// What this write has changed: its URL, those that the response names (RFC 9111, section 4.4), and those that
    /// the app named.
    package func changes(answeredWith headers: Headers) -> [ResourceChange] {
        let named = [headers[.location], headers[.contentLocation]].compactMap { $0.flatMap { try? url.resolving($0) } }
        return [ResourceChange(of: url, isRemoval: method == .delete)]
            + named.filter { $0.origin == url.origin && $0 != url }.map { ResourceChange(of: $0) }
            + (writeEffects?.stalePaths ?? []).map { ResourceChange(under: $0) }
    }
}

/// Tells those who show a resource that it has changed.
package final class ResourceWatchers: Sendable {
    package typealias Handler = @Sendable ([ResourceChange]) -> Void

    private let state = Mutex<(lastID: Int, handlers: [Int: Handler], since: Date)>((0, [:], .distantFuture))

    package init() {}

    package var isEmpty: Bool { state.withLock { $0.handlers.isEmpty } }

    /// Adds a handler, which must return quickly. Returns the function that removes it.
    package func add(_ handler: @escaping Handler) -> @Sendable () -> Void {
        let id = state.withLock { state in
            if state.handlers.isEmpty { state.since = Date() }
            state.lastID += 1
            state.handlers[state.lastID] = handler
            return state.lastID
        }
        return { _ = self.state.withLock { $0.handlers.removeValue(forKey: id) } }
    }

    package func notify(of changes: [ResourceChange]) {
        if changes.isEmpty { return }
        for handler in state.withLock({ $0.handlers }).values { handler(changes) }
    }

    /// Tells of changes that happened at known times, but not of those from before anyone was watching.
    package func notify(past changes: [ResourceChange: Date]) {
        let since = state.withLock { $0.since }
        notify(of: changes.filter { $0.value >= since }.map(\.key))
    }
}
