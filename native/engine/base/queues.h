// Two intrusive containers. Neither allocates, so scheduling and timers cannot fail.
#pragma once

#include <cstdint>
#include <utility>

namespace verbway {

template <typename T> struct TurnHook {
    T *before = nullptr;
    T *after = nullptr;
    [[nodiscard]] bool linked() const { return after != nullptr; }
};

// A round-robin queue of objects that have a `TurnHook<T> turn_`.
template <typename T> class Turns {
public:
    [[nodiscard]] bool empty() const { return first_ == nullptr; }
    [[nodiscard]] T *first() const { return first_; }
    void rotate() { first_ = first_->turn_.after; }

    void push(T &item) {
        if (first_ == nullptr) {
            first_ = item.turn_.before = item.turn_.after = &item;
            return;
        }
        item.turn_ = {first_->turn_.before, first_};
        item.turn_.before->turn_.after = &item;
        first_->turn_.before = &item;
    }

    void erase(T &item) {
        if (first_ == &item) {
            first_ = item.turn_.after == &item ? nullptr : item.turn_.after;
        }
        item.turn_.before->turn_.after = item.turn_.after;
        item.turn_.after->turn_.before = item.turn_.before;
        item.turn_ = {};
    }

private:
    T *first_ = nullptr;
};

class Heap;

class HeapNode {
public:
    [[nodiscard]] int64_t key() const { return key_; }
    [[nodiscard]] bool in(const Heap &heap) const { return heap_ == &heap; }
    inline void leave_heap();

private:
    friend class Heap;
    Heap *heap_ = nullptr;
    HeapNode *child_ = nullptr;
    HeapNode *sibling_ = nullptr;
    HeapNode *previous_ = nullptr; // the parent for a first child, else the sibling before
    int64_t key_ = 0;
};

// A pairing heap, least key first. Keys may wrap around, as long as they lie within 2^63.
class Heap {
public:
    [[nodiscard]] HeapNode *top() const { return root_; }

    // Takes the node out of whichever heap holds it.
    void put(HeapNode &node, int64_t key) {
        node.leave_heap();
        node.heap_ = this;
        node.key_ = key;
        root_ = meld(root_, &node);
    }

    void erase(HeapNode &node) {
        HeapNode *children = meld_siblings(node.child_);
        if (root_ == &node) {
            root_ = children;
        } else {
            HeapNode *previous = node.previous_;
            (previous->child_ == &node ? previous->child_ : previous->sibling_) = node.sibling_;
            if (node.sibling_ != nullptr) {
                node.sibling_->previous_ = previous;
            }
            root_ = meld(root_, children);
        }
        node.heap_ = nullptr;
        node.child_ = node.sibling_ = node.previous_ = nullptr;
    }

    static int64_t distance(int64_t from, int64_t to) {
        return static_cast<int64_t>(static_cast<uint64_t>(to) - static_cast<uint64_t>(from));
    }

private:
    static HeapNode *meld(HeapNode *least, HeapNode *other) {
        if (least == nullptr || other == nullptr) {
            return least == nullptr ? other : least;
        }
        if (distance(least->key_, other->key_) < 0) {
            std::swap(least, other);
        }
        other->previous_ = least;
        other->sibling_ = least->child_;
        if (least->child_ != nullptr) {
            least->child_->previous_ = other;
        }
        least->child_ = other;
        return least;
    }

    // Two passes, in pairs and then back, keep operations logarithmic on average.
    static HeapNode *meld_siblings(HeapNode *node) {
        HeapNode *pairs = nullptr;
        while (node != nullptr) {
            HeapNode *second = std::exchange(node->sibling_, nullptr);
            HeapNode *rest = second == nullptr ? nullptr : std::exchange(second->sibling_, nullptr);
            HeapNode *pair = meld(node, second);
            pair->sibling_ = pairs;
            pairs = pair;
            node = rest;
        }
        HeapNode *root = nullptr;
        while (pairs != nullptr) {
            HeapNode *rest = std::exchange(pairs->sibling_, nullptr);
            root = meld(root, pairs);
            pairs = rest;
        }
        return root;
    }

    HeapNode *root_ = nullptr;
};

inline void HeapNode::leave_heap() {
    if (heap_ != nullptr) {
        heap_->erase(*this);
    }
}

} // namespace verbway
