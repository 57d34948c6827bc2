#include "kernels/generic/images.h"

#include <algorithm>
#include <span>

#include "kernels/generic/families.h"
#include "kernels/portable/layout.h"

namespace braid::generic {
namespace {

Shape Spatial(const Shape& list) { return {list.begin() + 2, list.end()}; }

// The strides that number the pixels of a plane.
Shape PixelNumbers(const Shape& shape) { return With(With(DenseStrides(shape), 0, 0), 1, 0); }

// With the node's kernel, if it has one.
absl::StatusOr<Window> ReadWindow(const engine::Node& node, const TensorDesc& image,
                                  const Shape& places) {
  Window window{.rank = image.rank() - 2};
  if (window.rank > kMaxImageAxes) {
    return engine::Unsupported("more than ", kMaxImageAxes, " spatial axes are not supported");
  }
  for (int i = 0; i < window.rank; ++i) {
    portable::WindowAxis axis{.input = image.shape[i + 2], .output = places[i]};
    if (node.Has("kernel_shape")) axis = portable::ReadWindowAxis(node, i, axis.input, axis.output);
    window.axes[window.rank - 1 - i] = {axis, image.strides[i + 2]};
  }
  return window;
}

absl::StatusOr<Regions> ReadRegions(const PrepareContext& context, int first) {
  const engine::Node& node = context.node();
  const TensorDesc& x = context.input(0);
  Regions regions{.images = x.shape[0],
                  .batch_stride = x.strides[0],
                  .region_stride = context.input(1).strides[0],
                  .coordinate_stride = context.input(1).strides[1],
                  .first = first,
                  .scale = node.Float("spatial_scale")};
  BRAID_ASSIGN_OR_RETURN(regions.image, ReadWindow(node, x, Spatial(context.output(0).shape)));
  return regions;
}

}  // namespace

absl::StatusOr<SampleGrid> ReadGridSample(const PrepareContext& context) {
  const engine::Node& node = context.node();
  SampleGrid body{.coordinate_stride = context.input(1).strides.back(),
                  .filter = {.align_corners = node.Int("align_corners") != 0}};
  BRAID_ASSIGN_OR_RETURN(body.image,
                         ReadWindow(node, context.input(0), Spatial(context.output(0).shape)));
  if (node.String("mode") == "nearest") body.filter.width = 1;
  if (node.String("mode") == "cubic") body.filter.width = 4;
  if (node.String("padding_mode") == "border") body.filter.padding = GridFilter::kBorder;
  if (node.String("padding_mode") == "reflection") body.filter.padding = GridFilter::kReflection;
  return body;
}

absl::StatusOr<SampleShifted> ReadDeformedColumns(PrepareContext& context) {
  const engine::Node& node = context.node();
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(1));
  if (node.HasInput(2)) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(2));
  BRAID_ASSIGN_OR_RETURN(const Window window,
                         ReadWindow(node, context.input(0), Spatial(context.input(1).shape)));
  return SampleShifted{window, context.output(0).shape[3]};
}

absl::StatusOr<AlignRegion> ReadRoiAlign(const PrepareContext& context) {
  const engine::Node& node = context.node();
  BRAID_ASSIGN_OR_RETURN(const Regions regions, ReadRegions(context, 0));
  return AlignRegion{.regions = regions,
                     .index_stride = context.input(2).strides[0],
                     .ratio = node.Int("sampling_ratio"),
                     .half_pixel = node.String("coordinate_transformation_mode") == "half_pixel",
                     .takes_max = node.String("mode") == "max"};
}

absl::StatusOr<PoolRegion> ReadMaxRoiPool(const PrepareContext& context) {
  BRAID_ASSIGN_OR_RETURN(const Regions regions, ReadRegions(context, 1));
  return PoolRegion{regions};
}

Passes Pool(PrepareContext& context) {
  const engine::Node& node = context.node();
  const Shape order = FollowInput(context);
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  BRAID_ASSIGN_OR_RETURN(Window window, ReadWindow(node, x, Spatial(y.shape)));
  const bool column_major = node.Has("storage_order") && node.Int("storage_order") != 0;
  int64_t area = 1;
  double taps = 1;
  for (int i = 0; i < window.rank; ++i) {
    Window::Axis& axis = window.axes[column_major ? window.rank - 1 - i : i];
    if (node.op == "GlobalLpPool") axis.kernel = axis.input;
    axis.number_stride = area;
    area *= axis.input;
    taps *= static_cast<double>(std::min(axis.kernel, axis.input));
  }
  const Loop loop = LoopOver(
      y.shape,
      {y.strides, {x.strides[0], x.strides[1]}, PixelNumbers(y.shape), {x.shape[1] * area, area}},
      order);
  AnyBody body = ArgMaxPool{window};
  if (node.op != "MaxPoolIndices") body = NormPool{window, static_cast<double>(node.Int("p"))};
  return std::vector<Pass>{{loop, body, 30 + 5 * taps}};
}

Passes Col2Im(PrepareContext& context) {
  const engine::Node& node = context.node();
  for (int index : {1, 2}) context.IgnoreInput(index);
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  BRAID_ASSIGN_OR_RETURN(const Window window,
                         ReadWindow(node, y, engine::ToShape(node.Ints("places"))));
  const int64_t taps = x.shape[1] / y.shape[1];
  return std::vector<Pass>{
      {LoopOver(y.shape, {y.strides, {x.strides[0], taps * x.strides[1]}, PixelNumbers(y.shape)}),
       Fold{window, taps, x.strides[1], x.strides[2]}, 15 * static_cast<double>(taps)}};
}

Passes GridSample(PrepareContext& context) {
  const Shape order = FollowInput(context);
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  Shape points = context.input(1).strides;
  points.pop_back();
  points.insert(points.begin() + 1, 0);
  BRAID_ASSIGN_OR_RETURN(const SampleGrid body, ReadGridSample(context));
  return std::vector<Pass>{
      {LoopOver(y.shape, {y.strides, {x.strides[0], x.strides[1]}, points}, order), body, 60}};
}

// The result is [batch, channels, taps, places].
Passes DeformedColumns(PrepareContext& context) {
  BRAID_ASSIGN_OR_RETURN(const SampleShifted body, ReadDeformedColumns(context));
  const TensorDesc& x = context.input(0);
  const int64_t groups = context.node().Int("offset_group");
  const int64_t taps = context.output(0).shape[2];
  const int64_t places = context.output(0).shape[3];
  const Shape shape = {x.shape[0], groups, x.shape[1] / groups, taps, places};
  const auto per_tap = [&](int64_t size) {
    return Shape{groups * taps * size, taps * size, 0, size, 1};
  };
  const Shape planes = {x.strides[0], shape[2] * x.strides[1], x.strides[1]};
  return std::vector<Pass>{{LoopOver(shape, {DenseStrides(shape),
                                             planes,
                                             per_tap(body.window.rank * places),
                                             per_tap(places),
                                             {0, 0, 0, places, 1}}),
                            body, 80}};
}

Passes RegionsOfInterest(PrepareContext& context) {
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  AnyBody body;
  if (context.node().op == "RoiAlign") {
    BRAID_ASSIGN_OR_RETURN(body, ReadRoiAlign(context));
  } else {
    BRAID_ASSIGN_OR_RETURN(body, ReadMaxRoiPool(context));
  }
  return std::vector<Pass>{
      {LoopOver(y.shape, {y.strides, {0, x.strides[1]}, {1}, {0, 0, 0, 1}, {0, 0, 1}}), body, 200}};
}

}  // namespace braid::generic
