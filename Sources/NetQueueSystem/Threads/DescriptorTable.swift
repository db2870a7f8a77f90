/// Values by file descriptor. Descriptors are small and reused, so an array does this without a dictionary's hashing.
@usableFromInline package struct DescriptorTable<Value> {
    @usableFromInline var slots: [Value?] = []

    package init() {}

    @inlinable package subscript(descriptor: Int32) -> Value? {
        get { slots.indices.contains(Int(descriptor)) ? slots[Int(descriptor)] : nil }
        set {
            while slots.count <= descriptor { slots.append(nil) }
            if descriptor >= 0 { slots[Int(descriptor)] = newValue }
        }
    }

    @inlinable package func descriptors(where isIncluded: (Value) -> Bool) -> [Int32] {
        slots.indices.filter { slots[$0].map(isIncluded) ?? false }.map(Int32.init)
    }
}
