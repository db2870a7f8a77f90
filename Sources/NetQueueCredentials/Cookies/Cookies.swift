import FoundationEssentials
import NetQueueCore

/// The cookies of one jar, oldest first, and the rules for what goes in and comes out. It does no I/O.
package struct Cookies: Equatable, Sendable {
    static let mostPerSite = 180
    static let mostInAll = 3000
    static let mostBytes = 2 << 20

    private(set) var cookies: [Cookie] = []

    package init() {}

    init(_ cookies: [Cookie]) { self.cookies = cookies }

    /// The cookies that a request to `url` carries: longer paths first, then older ones (RFC 6265, section 5.4).
    func cookies(for url: RawURL, at now: Date) -> [Cookie] {
        let path = Data(url.path.utf8)
        return cookies.filter { !$0.isExpired(at: now) && $0.isSent(to: url.origin, path: path) }
            .sorted { $0.path.count > $1.path.count }
    }

    /// The request with these cookies added. One that the caller wrote wins over the jar's of that name.
    func adding(to request: RawRequest, at now: Date) -> RawRequest {
        var request = request
        request.callerHeaders = request.callerHeaders ?? request.headers
        let written = request.headers.filter { $0.name == .cookie }.map(\.valueBytes).filter { !$0.isEmpty }
        let taken = written.flatMap { $0.split(separator: UInt8(ascii: ";")) }.map { Cookie.nameAndValue(in: $0).name }
        let pairs = cookies(for: request.url, at: now).filter { !taken.contains($0.name) }
            .map { $0.name + "=".utf8 + $0.value }
        if pairs.isEmpty { return request }
        request.headers[.cookie] = nil
        request.headers.append(Header(.cookie, bytes: Data((written + pairs).joined(separator: "; ".utf8))))
        return request
    }

    /// Takes in the `Set-Cookie` lines of a response from `url`.
    mutating func receive(_ lines: [Data], from url: RawURL, at now: Date) {
        cookies.removeAll { $0.isExpired(at: now) }
        for line in lines {
            guard let cookie = Cookie(setCookie: line, from: url, at: now),
                url.origin.isTrustworthy || !wouldShadowSecureCookie(cookie)
            else { continue }
            insert(cookie, at: now)
        }
        evict()
    }

    mutating func merge(_ other: Cookies, at now: Date) {
        cookies.removeAll { $0.isExpired(at: now) }
        for cookie in other.cookies { insert(cookie, at: now) }
        evict()
    }

    /// A cookie that replaces another keeps its age, and an expired one deletes it (RFC 6265, section 5.3).
    private mutating func insert(_ cookie: Cookie, at now: Date) {
        let index = cookies.firstIndex(where: cookie.replaces) ?? cookies.endIndex
        cookies.replaceSubrange(
            index..<min(index + 1, cookies.endIndex), with: cookie.isExpired(at: now) ? [] : [cookie])
    }

    /// Plain http may not replace or overlay what https set (RFC 6265bis, section 5.7).
    private func wouldShadowSecureCookie(_ new: Cookie) -> Bool {
        cookies.contains { old in
            old.isSecure && old.name == new.name && old.covers(path: new.path)
                && (CookieDomain.matches(old.domain, new.domain) || CookieDomain.matches(new.domain, old.domain))
        }
    }

    /// Keeps what fits: secure cookies before others, then the newest. A crowded site loses its own cookies first.
    private mutating func evict() {
        // A jar this small cannot be over any limit, unless its paths are extreme.
        if cookies.count <= Self.mostPerSite, cookies.reduce(0, { $0 + $1.size }) <= Self.mostBytes { return }
        let newestFirst = cookies.indices.reversed()
        var countBySite: [String: Int] = [:]
        var kept: [Int] = []
        var bytes = 0
        for index in newestFirst.filter({ cookies[$0].isSecure }) + newestFirst.filter({ !cookies[$0].isSecure }) {
            let site = CookieDomain.site(of: cookies[index].domain)
            guard countBySite[site, default: 0] < Self.mostPerSite, kept.count < Self.mostInAll,
                bytes + cookies[index].size <= Self.mostBytes
            else { continue }
            countBySite[site, default: 0] += 1
            bytes += cookies[index].size
            kept.append(index)
        }
        cookies = kept.sorted().map { cookies[$0] }
    }
}

extension RawResponse {
    /// Removes the `Set-Cookie` lines, and returns them unless they are a cache's old news.
    mutating func takeSetCookies() -> [Data] {
        let lines = headers.filter { $0.name == .setCookie }.map(\.valueBytes)
        headers[.setCookie] = nil
        return source == .network || source == .revalidated ? lines : []
    }
}
