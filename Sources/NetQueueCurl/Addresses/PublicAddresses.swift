extension IPAddress {
    /// Whether the address is on the public internet, by IANA's special-purpose registries (RFC 6890).
    ///
    /// An IPv6 address that stands for an IPv4 address is judged as that address.
    var isPublic: Bool {
        if Block.mapped.contains(self) { return !Block.specialV4.contains { $0.contains(self) } }
        if Block.nat64.contains(self) { return IPAddress(v4: UInt32(truncatingIfNeeded: bits)).isPublic }
        if Block.sixToFour.contains(self) { return IPAddress(v4: UInt32(truncatingIfNeeded: bits >> 80)).isPublic }
        return Block.globalUnicast.contains(self) && !Block.specialV6.contains { $0.contains(self) }
    }
}

/// The addresses that share a prefix.
private struct Block {
    static let mapped = Block(v4: 0, 0, 0, length: 0)
    static let nat64 = Block(v6: 0x64, 0xFF9B, length: 96)  // RFC 6052
    static let sixToFour = Block(v6: 0x2002, 0, length: 16)  // RFC 3056
    /// Loopback, unique local, link-local, multicast and local NAT64 addresses all lie outside this.
    static let globalUnicast = Block(v6: 0x2000, 0, length: 3)

    static let specialV4 = [
        Block(v4: 0, 0, 0, length: 8),  // This network
        Block(v4: 10, 0, 0, length: 8),  // Private
        Block(v4: 100, 64, 0, length: 10),  // Carrier-grade NAT
        Block(v4: 127, 0, 0, length: 8),  // Loopback
        Block(v4: 169, 254, 0, length: 16),  // Link-local
        Block(v4: 172, 16, 0, length: 12),  // Private
        Block(v4: 192, 0, 0, length: 24),  // Protocol assignments
        Block(v4: 192, 0, 2, length: 24),  // Documentation
        Block(v4: 192, 31, 196, length: 24),  // AS112
        Block(v4: 192, 52, 193, length: 24),  // Multicast tunnels
        Block(v4: 192, 88, 99, length: 24),  // 6to4 relays
        Block(v4: 192, 168, 0, length: 16),  // Private
        Block(v4: 192, 175, 48, length: 24),  // AS112
        Block(v4: 198, 18, 0, length: 15),  // Benchmarking
        Block(v4: 198, 51, 100, length: 24),  // Documentation
        Block(v4: 203, 0, 113, length: 24),  // Documentation
        Block(v4: 224, 0, 0, length: 3),  // Multicast, reserved and broadcast
    ]

    static let specialV6 = [
        Block(v6: 0x2001, 0, length: 23),  // Protocol assignments, Teredo among them
        Block(v6: 0x2001, 0xDB8, length: 32),  // Documentation
        Block(v6: 0x2620, 0x4F, 0x8000, length: 48),  // AS112
        Block(v6: 0x3FFE, 0, length: 16),  // The former 6bone
        Block(v6: 0x3FFF, 0, length: 20),  // Documentation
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
