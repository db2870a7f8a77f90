internal import CCurl
import NetQueueCore

/// Fills libcurl's DNS cache for a ``ConnectionPool``, with one lookup at a time for each server and a total limit.
///
/// By default libcurl starts a thread for each transfer's lookup and abandons it when the transfer times out, so an
/// unresponsive resolver piles up threads. Here each lookup has its own easy handle, which never connects and outlives
/// the transfers that wait for it.
final class HostLookups {
    private struct Key: Hashable {
        let origin: Origin
        let proxy: String?
    }

    private static let maxInFlight = 256

    private let multi: UnsafeMutableRawPointer
    private var inFlight: [UnsafeMutableRawPointer: Key] = [:]
    private var queued: [(key: Key, settings: ConnectionSettings)] = []
    private var waiting: [Key: Set<CurlTransfer>] = [:]

    init(multi: UnsafeMutableRawPointer) { self.multi = multi }

    var isIdle: Bool { inFlight.isEmpty }

    func add(_ transfer: CurlTransfer) {
        let key = key(of: transfer)
        if waiting[key] == nil { queued.append((key, transfer.settings)) }
        waiting[key, default: []].insert(transfer)
        startQueued()
    }

    func remove(_ transfer: CurlTransfer) { waiting[key(of: transfer)]?.remove(transfer) }

    /// Ends a lookup whose handle is done, and returns the transfers that waited for it.
    func finish(_ easy: UnsafeMutableRawPointer) -> Set<CurlTransfer> {
        guard let key = inFlight.removeValue(forKey: easy) else { return [] }
        curl_multi_remove_handle(multi, easy)
        curl_easy_cleanup(easy)
        defer { startQueued() }
        return waiting.removeValue(forKey: key) ?? []
    }

    private func key(of transfer: CurlTransfer) -> Key {
        Key(origin: transfer.request.url.origin, proxy: transfer.settings.proxy)
    }

    /// libcurl 8.16 caches a lookup that a transfer declined as one that failed. With a lifetime of 0 it drops that
    /// entry, and the usual lifetime is back before the answer is stored.
    private static func ignoreCache(on easy: UnsafeMutableRawPointer) {
        nq_set_long(easy, CURLOPT_DNS_CACHE_TIMEOUT, 0)
        nq_set_pointer(easy, CURLOPT_RESOLVER_START_DATA, easy)
        nq_set_resolver_callback(easy, CURLOPT_RESOLVER_START_FUNCTION) { _, _, easy in
            nq_set_long(easy, CURLOPT_DNS_CACHE_TIMEOUT, ConnectionSettings.dnsCacheSeconds)
            return 0
        }
    }

    private func startQueued() {
        while inFlight.count < Self.maxInFlight, !queued.isEmpty {
            let (key, settings) = queued.removeFirst()
            guard waiting[key]?.isEmpty == false, let easy = curl_easy_init() else {
                waiting[key] = nil
                continue
            }
            settings.applyRoute(to: easy)
            nq_set_string(easy, CURLOPT_URL, key.origin.description)
            nq_set_long(easy, CURLOPT_FRESH_CONNECT, 1)
            nq_set_open_callback(easy, CURLOPT_OPENSOCKETFUNCTION) { _, _, _ in CURL_SOCKET_BAD }
            Self.ignoreCache(on: easy)
            inFlight[easy] = key
            curl_multi_add_handle(multi, easy)
        }
    }
}
