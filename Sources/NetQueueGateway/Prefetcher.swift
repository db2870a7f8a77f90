import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import NetQueueWire
import Synchronization

/// Keeps an upstream's `prefetch` paths in the cache, for callers with no login and for each identity seen lately.
///
/// It sends one request at a time. What it knows is in memory: after a start it learns the age of each copy from the
/// cache, and the identities from the saved credentials.
final class Prefetcher: Sendable {
    private static let maxCallers = 32
    /// How long an identity counts as seen lately.
    static let memory = Duration.seconds(7 * 86400)

    /// One identity, and what is known about its copy of each path.
    private struct Reader {
        var caller: CallerResolver.Caller
        var secrets: Headers
        var seenAt: QueueTime
        var copies: [String: Copy] = [:]
        /// The auth headers that got a 401. They are not sent again, which could lock the account.
        var refused: Headers?
    }

    private struct Copy {
        /// When the server last sent or confirmed it. Nil if the cache has none.
        var confirmedAt: QueueTime?
        var due: QueueTime
        /// Whether the server keeps this path from this identity, so that a copy is not missing.
        var isForbidden = false
    }

    private enum ReaderKey: Hashable {
        case anonymous
        case name(String)
        case secrets(Headers)
    }

    private let upstream: Upstream
    private let settings: GatewaySettings
    private let callers: CallerResolver
    private let relay: Relay
    private let queue: JobQueue
    private let timer: WakeupTimer
    private let readers = Mutex<[ReaderKey: Reader]>([:])
    private let task = Mutex<Task<Void, any Error>?>(nil)

    /// Nil if the upstream has nothing to prefetch.
    init?(upstream: Upstream, settings: GatewaySettings, callers: CallerResolver, relay: Relay, queue: JobQueue) {
        if settings.prefetch.isEmpty { return nil }
        self.upstream = upstream
        self.settings = settings
        self.callers = callers
        self.relay = relay
        self.queue = queue
        timer = WakeupTimer(queue.traits.clock)
    }

    private var now: QueueTime { queue.traits.clock.now }
    /// How soon to look again while the server is out of reach, or may not be asked.
    private var retryInterval: Duration { min(settings.prefetchInterval, upstream.delivery.probeMax) }

    /// Starts, with the identities that the prefetcher of the previous configuration had seen.
    func start(after previous: Prefetcher?) {
        note(callers.anonymous, headers: Headers())
        for (caller, secrets) in callers.savedCallers(since: Date() - Self.memory.seconds) {
            note(caller, headers: secrets)
        }
        for (key, reader) in previous?.readers.withLock({ $0 }) ?? [:] where key != .anonymous {
            let kept = Reader(caller: reader.caller, secrets: reader.secrets, seenAt: reader.seenAt)
            readers.withLock { $0[key] = kept }
        }
        task.withLock { task in
            task = Task {
                while true {
                    try await timer.wait()
                    timer.fire(by: await refreshDueCopies())
                }
            }
        }
    }

    func stop() { task.withLock { $0.take() }?.cancel() }

    /// Records that a caller has made a request.
    func note(_ caller: CallerResolver.Caller, headers: Headers) {
        let secrets = Headers(headers.filter { callers.isSecret($0.name) })
        let name = caller.isNamed ? caller.identity?.name : nil
        let key = name.map(ReaderKey.name) ?? (secrets.isEmpty ? .anonymous : .secrets(secrets))
        let hasWork = readers.withLock { readers in
            let old = readers[key]
            var reader = old ?? Reader(caller: caller, secrets: secrets, seenAt: now)
            reader.caller = caller
            reader.secrets = secrets
            reader.seenAt = now
            readers[key] = reader
            if readers.count > Self.maxCallers + 1,
                let oldest = readers.filter({ $0.key != .anonymous }).min(by: { $0.value.seenAt < $1.value.seenAt })
            {
                readers[oldest.key] = nil
            }
            return old == nil || (old?.refused != nil && old?.secrets != secrets)
        }
        if hasWork { timer.fire() }
    }

    /// The copy for callers with no login, if `request` is from one that only has other cookies, such as a theme's.
    func anonymousCopy(for request: RawRequest) async -> RawResponse? {
        guard request.method.isSafe, callers.hasOnlyStrayCookies(request.headers) else { return nil }
        var anonymous = request
        anonymous.headers[.cookie] = nil
        anonymous.identity = nil
        anonymous.cachePolicy = .offline
        return try? await relay.send(anonymous)
    }

    var status: StatusView.Prefetch {
        let all = readers.withLock { Array($0.values) }
        let times = all.flatMap { $0.copies.values.compactMap(\.confirmedAt) }
        var status = StatusView.Prefetch(upstream: upstream.name)
        status.copies = times.count
        status.missing = all.filter { $0.refused == nil }.reduce(0) { count, reader in
            count
                + settings.prefetch.count {
                    reader.copies[$0]?.confirmedAt == nil && reader.copies[$0]?.isForbidden != true
                }
        }
        status.oldestAt = times.min().map(queue.traits.clock.date)
        return status
    }

    /// Returns when the next copy is due.
    private func refreshDueCopies() async -> QueueTime {
        var next = now + settings.prefetchInterval
        var isReachable = true
        for key in readers.withLock({ Array($0.keys) }) {
            for target in settings.prefetch {
                guard !Task.isCancelled, let (reader, request) = request(for: target, as: key) else { break }
                var copy = reader.copies[target] ?? Copy(due: .distantPast)
                var isRefused = reader.refused == request.headers
                if reader.copies[target] == nil {
                    copy.confirmedAt = await storedTime(of: request)
                    copy.due = copy.confirmedAt.map { $0 + settings.prefetchInterval } ?? .distantPast
                }
                if copy.due <= now, !isRefused, isReachable, mayFetch {
                    let response = await fetch(request)
                    isReachable = response != nil
                    isRefused = key != .anonymous && response?.isUnauthorized == true
                    if let response, !isRefused { copy = await self.copy(after: response, to: request) }
                }
                if !isRefused { next = min(next, copy.due > now ? copy.due : now + retryInterval) }
                readers.withLock { readers in
                    readers[key]?.copies[target] = copy
                    readers[key]?.refused = isRefused ? request.headers : nil
                }
            }
        }
        return next
    }

    private var mayFetch: Bool {
        let destination = Destination(origin: upstream.url.origin, group: nil)
        return !queue.link.isMetered && !queue.activity(of: []).pauseState.isPaused(destination)
    }

    /// Nil, and the identity is forgotten, if it has not been seen lately or no longer exists.
    private func request(for target: String, as key: ReaderKey) -> (Reader, RawRequest)? {
        guard let reader = readers.withLock({ $0[key] }) else { return nil }
        guard key == .anonymous || now - reader.seenAt < Self.memory,
            let (caller, secrets) = callers.current(reader.caller, secrets: reader.secrets)
        else {
            readers.withLock { $0[key] = nil }
            return nil
        }
        let plain = RawRequest(.get, upstream.url(for: target), headers: secrets.withoutPreferences)
        var request = relay.configured(plain, path: target.cut(at: "?")?.before ?? target)
        request.identity = caller.identity
        request.cacheRules.trustsIdentityName = caller.isNamed
        request.cachePolicy = .revalidate
        request.transfer.cutsSlowResponse = true
        return (reader, request)
    }

    /// Asks the server, and reads the answer into the cache. Nil if the server is out of reach.
    private func fetch(_ request: RawRequest) async -> RawResponse? {
        var request = request
        request.cacheRules.allowsFallback = false
        guard let response = try? await relay.send(request), response.rule?.means != .offline else { return nil }
        if response.source == .network, response.isSuccess, !response.isEndlessStream {
            // A body that breaks off is not stored, and the copy's age then shows that.
            try? await response.body.drainIntoCache()
        }
        return response
    }

    private func copy(after response: RawResponse, to request: RawRequest) async -> Copy {
        let confirmedAt = await storedTime(of: request)
        // An error may pass, but a server that keeps giving it should not be asked as often as one that is unreachable.
        let wait = response.status >= 500 ? retryInterval * 10 : settings.prefetchInterval
        let isForbidden = response.isUnauthorized || response.status == 403
        return Copy(confirmedAt: confirmedAt, due: now + min(wait, settings.prefetchInterval), isForbidden: isForbidden)
    }

    /// When the server last confirmed the copy that an outage would be answered with, if there is one.
    private func storedTime(of request: RawRequest) async -> QueueTime? {
        await relay.timeSinceStored(request).map { now - $0 }
    }
}
