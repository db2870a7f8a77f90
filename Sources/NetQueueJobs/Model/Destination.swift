import NetQueueCore

/// A server, and the group whose share of it this is. Each has its own state, concurrency and rate.
package struct Destination: Hashable, Sendable, CustomStringConvertible {
    package var origin: Origin
    package var group: String?

    package init(origin: Origin, group: String? = nil) {
        self.origin = origin
        self.group = group
    }

    package var description: String { group.map { "\(origin) (group \($0))" } ?? origin.description }
}

extension QueueSettings {
    /// Where a scope's jobs go now, or nil if their upstream is no longer configured.
    package func destination(of scope: Scope) -> Destination? {
        switch scope.base {
        case .origin(let origin): Destination(origin: origin, group: scope.group)
        case .upstream(let name): upstreams[name].map { Destination(origin: $0.url.origin, group: scope.group) }
        }
    }

    /// The upstream whose concurrency and rate apply to a scope.
    func upstream(pacing scope: Scope) -> Upstream? {
        let named = scope.upstream.flatMap { upstreams[$0] }
        guard case .origin(let origin) = scope.base, named?.url.origin != origin else { return named }
        return upstream(above: RawURL(origin: origin, target: "/"))
    }

    /// Every base that leads to an origin.
    func bases(leadingTo origin: Origin) -> [JobTarget.Base] {
        [.origin(origin)] + upstreams.values.filter { $0.url.origin == origin }.map { .upstream($0.name) }
    }
}
