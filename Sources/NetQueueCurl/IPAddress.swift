import Glibc

/// An IPv4 or IPv6 address, for the `publicOnly` check. IPv4 is held in its mapped form, `::ffff:a.b.c.d`, so both
/// spellings are one value.
struct IPAddress: Equatable {
    let bits: UInt128

    init(v4 bits: UInt32) { self.bits = 0xFFFF << 32 | UInt128(bits) }

    /// Reads the standard text forms, without brackets.
    init?(_ text: String) {
        var v4 = in_addr()
        var v6 = in6_addr()
        if inet_pton(AF_INET, text, &v4) == 1 {
            self.init(v4: UInt32(bigEndian: v4.s_addr))
        } else if inet_pton(AF_INET6, text, &v6) == 1 {
            self.init(v6)
        } else {
            return nil
        }
    }

    /// Reads a `sockaddr` that a C library is about to connect to.
    init?(socketAddress: UnsafeRawPointer) {
        switch Int32(socketAddress.loadUnaligned(as: sa_family_t.self)) {
        case AF_INET:
            self.init(v4: UInt32(bigEndian: socketAddress.loadUnaligned(as: sockaddr_in.self).sin_addr.s_addr))
        case AF_INET6: self.init(socketAddress.loadUnaligned(as: sockaddr_in6.self).sin6_addr)
        default: return nil
        }
    }

    private init(_ address: in6_addr) {
        bits = withUnsafeBytes(of: address) { $0.reduce(0) { $0 << 8 | UInt128($1) } }
    }

    /// Whether the address is on the public internet, by IANA's special-purpose registries (RFC 6890).
    ///
    /// An IPv6 address that stands for an IPv4 address is judged as that address.
    var isPublic: Bool {
        if AddressRange.mapped.contains(self) { return !AddressRange.specialV4.contains { $0.contains(self) } }
        if AddressRange.nat64.contains(self) { return IPAddress(v4: UInt32(truncatingIfNeeded: bits)).isPublic }
        if AddressRange.sixToFour.contains(self) {
            return IPAddress(v4: UInt32(truncatingIfNeeded: bits >> 80)).isPublic
        }
        return AddressRange.globalUnicast.contains(self) && !AddressRange.specialV6.contains { $0.contains(self) }
    }
}

/// The addresses that share a prefix.
private struct AddressRange {
    static let mapped = AddressRange(v4: 0, 0, 0, length: 0)
    static let nat64 = AddressRange(v6: 0x64, 0xFF9B, length: 96)  // RFC 6052
    static let sixToFour = AddressRange(v6: 0x2002, 0, length: 16)  // RFC 3056
    /// Loopback, unique local, link-local, multicast and local NAT64 addresses all lie outside this.
    static let globalUnicast = AddressRange(v6: 0x2000, 0, length: 3)

    static let specialV4 = [
        AddressRange(v4: 0, 0, 0, length: 8),  // This network
        AddressRange(v4: 10, 0, 0, length: 8),  // Private
        AddressRange(v4: 100, 64, 0, length: 10),  // Carrier-grade NAT
        AddressRange(v4: 127, 0, 0, length: 8),  // Loopback
        AddressRange(v4: 169, 254, 0, length: 16),  // Link-local
        AddressRange(v4: 172, 16, 0, length: 12),  // Private
        AddressRange(v4: 192, 0, 0, length: 24),  // Protocol assignments
        AddressRange(v4: 192, 0, 2, length: 24),  // Documentation
        AddressRange(v4: 192, 31, 196, length: 24),  // AS112
        AddressRange(v4: 192, 52, 193, length: 24),  // Multicast tunnels
        AddressRange(v4: 192, 88, 99, length: 24),  // 6to4 relays
        AddressRange(v4: 192, 168, 0, length: 16),  // Private
        AddressRange(v4: 192, 175, 48, length: 24),  // AS112
        AddressRange(v4: 198, 18, 0, length: 15),  // Benchmarking
        AddressRange(v4: 198, 51, 100, length: 24),  // Documentation
        AddressRange(v4: 203, 0, 113, length: 24),  // Documentation
        AddressRange(v4: 224, 0, 0, length: 3),  // Multicast, reserved and broadcast
    ]

    static let specialV6 = [
        AddressRange(v6: 0x2001, 0, length: 23),  // Protocol assignments, Teredo among them
        AddressRange(v6: 0x2001, 0xDB8, length: 32),  // Documentation
        AddressRange(v6: 0x2620, 0x4F, 0x8000, length: 48),  // AS112
        AddressRange(v6: 0x3FFE, 0, length: 16),  // The former 6bone
        AddressRange(v6: 0x3FFF, 0, length: 20),  // Documentation
    ]

    private let start: UInt128
    private let length: Int

    init(v4 first: UInt32, _ second: UInt32, _ third: UInt32, length: Int) {
        start = IPAddress(v4: first << 24 | second << 16 | third << 8).bits
        self.length = 96 + length
    }

    init(v6 first: UInt128, _ second: UInt128, _ third: UInt128 = 0, length: Int) {
        start = first << 112 | second << 96 | third << 80
        self.length = length
    }

    func contains(_ address: IPAddress) -> Bool { (address.bits ^ start).leadingZeroBitCount >= length }
}
